"""A ring of positions, linked into episodes.

A row holds a position and the move that led to it. Its id counts rows from the run's start and is
never reused; its slot is id % capacity. A row can be sampled once a move has been made from it, so
an episode's last row, however it came to be last, serves only to bootstrap from.
"""

from typing import NamedTuple

import numpy as np
from numba import types

from muzero.config import Config
from muzero.jit.compiling import array, kernel, record
from muzero.ops.seats import own, seen_by
from muzero.records import Array, EnvSpec, Line, Positions, Segment
from muzero.replay import sum_tree
from muzero.replay.frames import stacked

UNSAVED = -1
_PRIORITY_FLOOR = 0.05  # of the mean: nothing is starved, and importance weights stay bounded
_SMALLEST_WINDOW = 2000


class Links(NamedTuple):
    """The columns that kernels walk, each [capacity]."""

    previous: Array  # int64 id; -1 at an episode's start
    following: Array  # int64 id; -1 if no move was made from here
    at_random: Array  # bool
    reward: Array  # float32
    player: Array  # int8
    terminal: Array  # bool
    value: Array  # float32 search's value; until there is one, the previous position's


LINK_TYPES = ("int64", "int64", "bool", "float32", "int8", "bool", "float32")
LINKS = record(Links, *map(array, LINK_TYPES))


@kernel(LINKS, array("int64"), array("int64"), array("bool"), types.int64, array("int64"))
def _link(links: Links, tails: Array, streams: Array, first: Array, start: int, previous: Array) -> None:
    capacity = len(links.previous)
    oldest = max(0, start + len(streams) - capacity)
    for i in range(len(streams)):
        tail = tails[streams[i]]
        previous[i] = tail if tail >= oldest and not first[i] else -1
        links.previous[(start + i) % capacity], links.following[(start + i) % capacity] = previous[i], -1
        if previous[i] >= 0:
            links.following[tail % capacity] = start + i
        tails[streams[i]] = start + i


class Store:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.capacity = capacity = config.replay.capacity
        self._config, self._seats = config, len(spec.agents) or 1
        self.links = Links(*(np.zeros(capacity, kind) for kind in LINK_TYPES))
        self.observation = np.zeros((capacity, *spec.shape), spec.dtype)
        self.legal = np.zeros((capacity, spec.num_actions), bool)
        # -1 at an episode's start
        self.action = np.zeros((capacity, *spec.action_shape), np.float32 if spec.controls else np.int32)
        self.seed = np.zeros(capacity, np.int32)  # of the episode that starts here; -1 if none does
        self.policy = np.zeros((capacity, spec.policy_size), np.float32)
        self.memory = np.zeros((capacity, config.model.memory_size), np.float32)
        # Where a game has seats. These are by player, not from the mover's view: [players, capacity].
        self.rewards, self.values = np.zeros((2, spec.seats, capacity), np.float32)
        self.tree = sum_tree.allocate(capacity)
        self.priority = sum_tree.leaves(self.tree)
        self.saved_in = np.zeros(capacity, np.int32)  # which checkpoint has the slot's changing columns
        self.next_id = 0
        self.size = 0  # rows that can be sampled
        self._tails: dict[int, tuple[tuple[int, int], Array]] = {}  # by actor: next segment, newest rows

    @property
    def oldest_id(self) -> int:
        return max(0, self.next_id - self.capacity)

    def has(self, segment: Segment) -> bool:
        """Whether this segment is already in, as after a retried call, or from an actor since replaced."""
        return (segment.generation, segment.serial) < self._tails.get(segment.actor, ((0, 0),))[0]

    def add(self, segment: Segment) -> Array:
        """Return the slots that moves were made from. They await a priority."""
        rows, links = segment.rows, self.links
        expected, tails = self._tails.get(segment.actor, (None, np.empty(0)))
        if (segment.generation, segment.serial) != expected:  # nothing is joined across a gap
            tails = np.full(self._seats * self._config.envs_of(segment.actor), -1, np.int64)
        self._tails[segment.actor] = ((segment.generation, segment.serial + 1), tails)

        slots = (self.next_id + np.arange(len(rows.stream))) % self.capacity
        self._evict(slots[max(0, self.capacity - self.next_id) :])
        previous = np.empty(len(slots), np.int64)
        _link(links, tails, rows.stream.copy(), rows.first.copy(), self.next_id, previous)
        self.next_id += len(slots)
        aged = np.arange(
            max(self._window_start(self.next_id - len(slots)), self.oldest_id),
            self._window_start(self.next_id),
        )
        if len(aged):
            self._evict(aged % self.capacity)
        moved = previous >= 0
        origins = previous[moved] % self.capacity
        self.observation[slots], self.legal[slots], self.policy[slots] = rows.observation, rows.legal, 0
        self.action[slots], links.reward[slots] = rows.action, own(rows.reward)
        self.action[slots[~moved]], self.seed[slots] = -1, np.where(rows.first, rows.seed, -1)
        links.player[slots], links.terminal[slots], links.value[slots] = rows.player, rows.terminal, 0
        links.at_random[slots], self.memory[slots] = rows.at_random, rows.memory
        movers, reached = links.player[origins], slots[moved]
        links.value[reached] = own(seen_by(rows.value[moved], movers, rows.player[moved]))
        if len(self.values):
            self.rewards[:, reached] = seen_by(rows.reward[moved], movers, 0).T
            self.values[:, reached] = seen_by(rows.value[moved] - rows.reward[moved], movers, 0).T
        self._set_targets(origins, rows.policy[moved], rows.value[moved])
        self.saved_in[slots] = UNSAVED
        return origins

    def prioritise(self, slots: Array, errors: Array) -> None:
        floor = max(_PRIORITY_FLOOR * sum_tree.total(self.tree) / max(self.size, 1), 1e-30)
        self.size += int(np.count_nonzero(self.priority[np.unique(slots)] == 0))
        priorities = np.maximum(np.abs(errors, dtype=np.float64) ** self._config.replay.alpha, floor)
        sum_tree.assign_many(self.tree, slots, priorities)
        self.saved_in[slots] = UNSAVED

    def update_priorities(self, ids: Array, errors: Array) -> None:
        live = self._can_be_sampled(ids)
        self.prioritise(ids[live] % self.capacity, errors[live])

    def update_targets(self, ids: Array, policy: Array, value: Array) -> None:
        live = self._can_be_sampled(ids)
        self._set_targets(ids[live] % self.capacity, policy[live], value[live])

    def sample(self, count: int, beta: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """Ids by priority, and their importance weights, which average 1."""
        slots = np.empty(count, np.int64)
        sum_tree.find(self.tree, (np.arange(count) + rng.random(count)) / count, slots)
        weights = (self.priority[slots] / self.priority[slots].min()) ** -beta
        return self.ids_at(slots), (weights / weights.mean()).astype(np.float32)

    def sample_uniformly(self, count: int, rng: np.random.Generator) -> Array:
        """About `count` ids, whatever their priority."""
        draws = round(count * (self.next_id - self.oldest_id) / self.size) if self.size else 0
        ids = rng.integers(self.oldest_id, self.next_id, draws)
        return ids[self._can_be_sampled(ids)]

    def ids_at(self, slots: Array) -> Array:
        return self.oldest_id + (slots - self.oldest_id) % self.capacity

    def before(self, slots: Array) -> Array:
        """The slots one step earlier, or these where there is none."""
        previous = self.links.previous[slots]
        return np.where(previous >= self.oldest_id, previous % self.capacity, slots)

    def positions(self, slots: Array, by_slot: bool = False) -> Positions:
        """The model's input at these slots. An episode's first frame stands in for those before it.

        With `by_slot`, the observations are only the slots of their frames, [stacked frames, ...].
        """
        env, history = self._config.env, [slots]
        for _ in range(env.history - 1):
            history.insert(0, self.before(history[0]))
        frames = np.array(history[-env.stacked_frames :])
        past = np.stack(history, -1)[..., env.history - env.stacked_actions :]
        actions = self.action[past].astype(np.int64).reshape(past.shape)
        return Positions(frames if by_slot else stacked(self.observation, frames), actions, self.legal[slots])

    def line_to(self, slot: int) -> Line | None:
        """None if the episode's start is no longer stored."""
        actions, oldest = [], self.oldest_id
        while (previous := self.links.previous.item(slot)) >= oldest:
            actions.append(int(self.action[slot]))
            slot = previous % self.capacity
        return Line(self.seed.item(slot), actions[::-1]) if self.seed[slot] >= 0 else None

    def _set_targets(self, slots: Array, policy: Array, value: Array) -> None:
        self.policy[slots], self.links.value[slots], self.saved_in[slots] = policy, own(value), UNSAVED
        if len(self.values):
            self.values[:, slots] = seen_by(value, self.links.player[slots], 0).T

    def _can_be_sampled(self, ids: Array) -> Array:
        return (ids >= self.oldest_id) & (self.priority[ids % self.capacity] > 0)

    def _window_start(self, next_id: int) -> int:
        return next_id - max(round(self._config.replay.window * next_id), _SMALLEST_WINDOW)

    def _evict(self, slots: Array) -> None:
        """Stop sampling these rows, and those whose stacked history includes them."""
        for _ in range(self._config.env.history):
            self.size -= int(np.count_nonzero(self.priority[slots]))
            sum_tree.assign_many(self.tree, slots, np.zeros(len(slots)))
            self.saved_in[slots] = UNSAVED
            following = self.links.following[slots]
            slots = following[following >= 0] % self.capacity
