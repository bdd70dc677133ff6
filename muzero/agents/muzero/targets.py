"""From stored play to training batches."""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from muzero.config import Config
from muzero.jit.compiling import array, helper, kernel, record
from muzero.ops import schedules
from muzero.ops.actions import random_actions
from muzero.ops.seats import own, seen_by
from muzero.records import (
    TURN_ENDS,
    TURN_PASSES,
    TURN_STAYS,
    Array,
    Batch,
    EnvSpec,
    Reanalysis,
    ReanalysisRequest,
    Segment,
)
from muzero.replay import sequences
from muzero.replay.frames import packed
from muzero.replay.statistics import reward_pace
from muzero.replay.store import LINKS, Links, Store

# A return ends in the value of an action drawn at this temperature. A sharper one would chase Q's errors.
_BOOTSTRAP_TEMPERATURE = 0.5
_SMALL_ROW_BYTES = 2048  # such frames are quicker to send again than to sort out
_REJECTED = 0.1  # of an even share: a move with less of search's policy is one that it would no longer make


class Horizon(NamedTuple):
    steps: int
    discount: float
    trace: float  # TD(lambda)'s lambda
    from_search: bool  # bootstrap from stored search values where there are any
    of_actions: bool  # the targets are action values
    has_one_end: bool = False  # the returns of an unroll's later steps end where the first's does


class Choices(NamedTuple):
    """Replay's columns, for action values where search weighs every action. Otherwise they are empty."""

    policy: Array
    action: Array


class Unroll(NamedTuple):
    """Each field is [B, K+1], and as in Batch. Step k has the move that led to it."""

    slot: Array
    reward: Array
    turn: Array
    known: Array
    observed: Array
    partial_return: Array
    bootstrap_discount: Array
    bootstrap_slot: Array
    at_random: Array


_UNROLL_TYPES = ("int64", "float32", "int64", "bool", "bool", "float32", "float32", "int64", "bool")
_HORIZON = record(Horizon, types.int64, types.float64, types.float64, *[types.boolean] * 3)
_UNROLL = record(Unroll, *(array(kind, 2) for kind in _UNROLL_TYPES))
_CHOICES = record(Choices, array("float32", 2), array("int32"))


@helper
def _is_off_policy(links: Links, choices: Choices, slot: int) -> bool:
    """Whether the move from `slot` was random, or reanalysis has since rejected it."""
    after = links.following[slot] % len(links.following)
    if links.at_random[after] or not len(choices.action):
        return links.at_random[after]
    return choices.policy[slot, choices.action[after]] < _REJECTED / choices.policy.shape[1]


@helper
def _return(
    links: Links, choices: Choices, slot: int, steps: int, horizon: Horizon
) -> tuple[float, float, int]:
    """The value target at `slot` as (sum, discount, bootstrap slot), for the player to move there."""
    total, discount = 0.0, 1.0
    for step in range(steps):
        if links.following[slot] < 0:
            break
        after = links.following[slot] % len(links.following)
        if _is_off_policy(links, choices, slot):  # what follows says nothing of the policy's worth
            if step:
                break
            if not horizon.of_actions:
                return float(links.value[slot]), 0.0, slot
        if step:
            total += discount * (1 - horizon.trace) * links.value[slot]
            discount *= horizon.trace
        total += discount * links.reward[after]
        discount *= horizon.discount if links.player[after] == links.player[slot] else -horizon.discount
        slot = after
    if links.terminal[slot]:
        return total, 0.0, slot
    if horizon.from_search and links.following[slot] >= 0:
        return total + discount * links.value[slot], 0.0, slot
    return total, discount, slot


@kernel(LINKS, _CHOICES, array("int64"), _HORIZON, _UNROLL)
def _unroll(links: Links, choices: Choices, slots: Array, horizon: Horizon, out: Unroll) -> None:
    """Fill `out`, which comes as zeros."""
    for b in range(len(slots)):
        slot, observed = slots[b], True
        for k in range(out.slot.shape[1]):
            out.turn[b, k] = TURN_ENDS
            if k and links.following[slot] < 0:
                observed = False
            elif k:
                mover, slot = links.player[slot], links.following[slot] % len(links.following)
                out.reward[b, k] = links.reward[slot]
                if not links.terminal[slot]:
                    out.turn[b, k] = TURN_STAYS if links.player[slot] == mover else TURN_PASSES
            out.slot[b, k], out.observed[b, k] = slot, observed
            out.known[b, k] = observed or links.terminal[slot]
            if observed:
                steps = max(horizon.steps - k * horizon.has_one_end, 1)
                total, discount, last = _return(links, choices, slot, steps, horizon)
                out.partial_return[b, k], out.bootstrap_discount[b, k] = total, discount
                out.bootstrap_slot[b, k] = last
                if horizon.of_actions and links.following[slot] >= 0:
                    out.at_random[b, k] = _is_off_policy(links, choices, slot)


def reads_real_latents(config: Config) -> bool:
    """Whether the loss needs the latents of the observations that follow a sample's first."""
    model = config.model
    return bool(config.learner.consistency_weight or model.chance_codes > 1 or model.action_values)


class UnrollMemory:
    def __init__(self, config: Config, spec: EnvSpec, packs_frames: bool = False) -> None:
        self.store = Store(config, spec)
        self._config, self._spec = config, spec
        learner, model = config.learner, config.model
        self._horizon = Horizon(
            learner.td_steps,
            float(schedules.discount(learner, 0)),
            float(learner.td_lambda),
            learner.bootstrap == "search",
            model.action_values,
            learner.encode_once,
        )
        self._choices = Choices(np.zeros((0, 0), np.float32), np.zeros(0, np.int32))
        # Among sampled actions, one with no share may only have gone undrawn.
        if model.action_values and config.self_play.reanalyse and not config.search.candidates:
            self._choices = Choices(self.store.policy, self.store.action)
        self._one_player = np.zeros(self.store.capacity * bool(spec.seats), np.int8)
        reads_latents = reads_real_latents(config)
        reads_all = learner.decoder_weight or (
            reads_latents and (learner.extra_losses or not learner.encode_once)
        )
        self._later_latents = learner.unroll if reads_latents and learner.encode_once else 0
        self._frames_needed = learner.unroll + 1 if reads_all else 1
        symmetries = spec.symmetries if learner.symmetries and not model.core else ()
        self._packs_frames = packs_frames and not symmetries and spec.row_bytes > _SMALL_ROW_BYTES
        self._cell_sources = np.array([cells for cells, _ in symmetries], np.int64)  # [G, cells]
        self._action_sources = np.array([actions for _, actions in symmetries], np.int64)  # [G, A]

    @property
    def can_sample(self) -> bool:
        return self.store.size > 0

    def add(self, segment: Segment) -> None:
        slots = self.store.add(segment)
        values = self.store.links.value
        unroll = self._unrolled(slots, 0, self._horizon)
        bootstraps = unroll.bootstrap_discount * values[unroll.bootstrap_slot]
        self.store.prioritise(slots, own(unroll.partial_return[:, 0]) + bootstraps[:, 0] - values[slots])

    def sample(self, training_step: int, rng: np.random.Generator) -> Batch:
        discount = schedules.discount(self._config.learner, training_step)
        self._horizon = self._horizon._replace(discount=float(discount))
        beta = schedules.beta(self._config.replay, training_step)
        if self._config.model.core:
            return self._sample_sequences(beta, rng)
        batch = self.batch_at(*self.store.sample(self._config.learner.batch_size, beta, rng), rng)
        return self._turned(batch, rng) if len(self._cell_sources) else batch

    def batch_at(self, ids: Array, weights: Array, rng: np.random.Generator) -> Batch:
        return self._batch(ids, weights, self._for_training(ids % self.store.capacity), rng)

    def _batch(self, ids: Array, weights: Array, unroll: Unroll, rng: np.random.Generator) -> Batch:
        store, spec = self.store, self._spec
        actions, past_end = (
            store.action[unroll.slot[:, 1:]].astype(spec.action_dtype),
            ~unroll.observed[:, 1:],
        )
        actions[past_end] = random_actions(spec, np.ones((past_end.sum(), spec.num_actions), bool), rng)
        positions = store.positions(unroll.slot[:, : self._frames_needed], self._packs_frames)
        needed, later = unroll.bootstrap_discount != 0, unroll.slot[:, 1 : 1 + self._later_latents]
        slots = np.concatenate([unroll.bootstrap_slot[needed], later.ravel()])
        rows, bootstrap_row = np.arange(len(slots)), np.zeros(needed.shape, np.int64)
        if self._horizon.has_one_end:
            slots, rows = np.unique(slots, return_inverse=True)
        bootstrap_row[needed], later_row = np.split(rows, [len(rows) - later.size])
        bootstraps = store.positions(slots, self._packs_frames)
        pace = reward_pace(store) if spec.controls and self._horizon.of_actions else 0
        batch = Batch(
            ids=ids,
            weight=weights,
            observation=positions.observation,
            past_actions=positions.past_actions,
            action=actions,
            reward=unroll.reward[:, 1:],
            turn=unroll.turn[:, 1:],
            policy=store.policy[unroll.slot],  # an episode's last row has none
            known=unroll.known,
            observed=unroll.observed,
            partial_return=unroll.partial_return,
            bootstrap_discount=unroll.bootstrap_discount,
            bootstrap_row=bootstrap_row,
            later_row=later_row.reshape(later.shape),
            bootstrap_observation=bootstraps.observation,
            bootstrap_past_actions=bootstraps.past_actions,
            bootstrap_noise=self._noise(bootstraps.legal, _BOOTSTRAP_TEMPERATURE, rng),
            noise=self._noise(positions.legal[:, 0], 1.0, rng)[:, : len(spec.controls)],
            legal=positions.legal[:, 0],
            at_random=unroll.at_random,
            reward_pace=np.full(len(ids), pace, np.float32),
            cell=unroll.slot[:, :0],
            bootstrap_cell=ids[:0],
        )
        return packed(batch, store.observation) if self._packs_frames else batch

    def request_reanalysis(self, env_steps: int, rng: np.random.Generator) -> ReanalysisRequest | None:
        count = int(env_steps * self._config.self_play.reanalyse + rng.random())
        if not count or not self.store.size:
            return None
        store, lines = self.store, None
        ids = store.sample_uniformly(count, rng)
        if self._config.algorithm == "alphazero":  # whose search needs the game's own state
            found = list(map(store.line_to, (ids % store.capacity).tolist()))
            ids, lines = ids[np.array([bool(line) for line in found], bool)], list(filter(None, found))
        if not len(ids):
            return None
        slots = ids % store.capacity
        lead_up = sequences.read(store, sequences.lead_up(store, slots)) if self._config.model.core else None
        return ReanalysisRequest(ids, store.positions(slots)._replace(states=lines), lead_up)

    def write_back(self, reanalysis: Reanalysis) -> None:
        self.store.update_targets(reanalysis.ids, reanalysis.policy, reanalysis.value)

    def _sample_sequences(self, beta: float, rng: np.random.Generator) -> Batch:
        """Samples that follow one another, so that one pass of the core serves many."""
        store, learner = self.store, self._config.learner
        anchors, weights = store.sample(-(-learner.batch_size // sequences.SAMPLES), beta, rng)
        ahead = learner.unroll + learner.td_steps
        slots = sequences.around(store, anchors % store.capacity, ahead, rng)
        origins = sequences.BURN_IN * len(anchors) + np.arange(learner.batch_size)
        sampled = slots.ravel()[origins]
        weights = np.resize(weights, len(sampled)) * (store.priority[sampled] > 0)
        unroll = self._for_training(sampled)
        batch = self._batch(store.ids_at(sampled), weights / weights.mean(), unroll, rng)
        bootstrap_cells = sequences.cells_of(unroll.bootstrap_slot, slots, origins, ahead)
        return batch._replace(
            cell=sequences.cells_of(unroll.slot, slots, origins, ahead),
            bootstrap_cell=bootstrap_cells[unroll.bootstrap_discount != 0],
            sequences=sequences.read(store, slots),
        )

    def _noise(self, legal: Array, scale: float, rng: np.random.Generator) -> Array:
        """With which the learner draws actions from its policy, at a temperature of `scale`."""
        spec, count = self._spec, len(legal)
        if not self._horizon.of_actions:
            return np.zeros((count, 0), np.float32)
        if spec.controls:
            return scale * rng.standard_normal((count, len(spec.controls)), np.float32)
        return np.where(legal, scale * rng.gumbel(size=(count, spec.policy_size)), -np.inf).astype(np.float32)

    def _for_training(self, slots: Array) -> Unroll:
        steps = self._config.learner.unroll
        unroll = self._unrolled(slots, steps, self._horizon)
        if not self._horizon.of_actions or self._horizon.steps == 1:
            return unroll
        short = self._unrolled(slots, steps - 1, self._horizon._replace(steps=1))
        names = "partial_return", "bootstrap_discount", "bootstrap_slot"
        return unroll._replace(
            **{name: np.hstack([getattr(unroll, name), getattr(short, name)]) for name in names}
        )

    def _unrolled(self, slots: Array, steps: int, horizon: Horizon) -> Unroll:
        store = self.store

        def along(links: Links) -> Unroll:
            unroll = Unroll(*(np.zeros((len(slots), steps + 1), kind) for kind in _UNROLL_TYPES))
            _unroll(links, self._choices, slots, horizon, unroll)
            return unroll

        if not self._spec.seats:
            return along(store.links)
        # Each player's returns are those of a game for one. They all end in search's values.
        rewards, returns = [], []
        for reward, value in zip(store.rewards, store.values):
            unroll = along(store.links._replace(reward=reward, value=value, player=self._one_player))
            rewards.append(unroll.reward)
            returns.append(unroll.partial_return + unroll.bootstrap_discount * value[unroll.bootstrap_slot])
        players = store.links.player[unroll.slot].astype(np.int64)
        movers = np.roll(players, 1, 1)
        return unroll._replace(
            reward=seen_by(np.stack(rewards, -1), 0 * movers, movers),
            turn=np.where(
                unroll.turn == TURN_ENDS, TURN_ENDS, TURN_STAYS + (players - movers) % len(rewards)
            ),
            partial_return=seen_by(np.stack(returns, -1), 0 * players, players),
            bootstrap_discount=np.zeros_like(unroll.bootstrap_discount),
        )

    def _turned(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """Each sample under a random one of the board's symmetries."""
        samples = np.arange(len(batch.ids))[:, None]
        choice = rng.integers(len(self._cell_sources), size=len(samples))
        cells, sources = self._cell_sources[choice], self._action_sources[choice]
        destinations = np.argsort(sources, -1)
        boards = np.arange(math.prod(batch.observation.shape[:2])).reshape(len(samples), -1, 1)
        by_cell = batch.observation.reshape(boards.size * cells.shape[1], -1)
        past = batch.past_actions
        return batch._replace(
            observation=by_cell.take(boards * cells.shape[1] + cells[:, None], 0).reshape(
                batch.observation.shape
            ),
            past_actions=np.where(past < 0, past, destinations[samples[..., None], past]),
            action=destinations[samples, batch.action],
            policy=np.take_along_axis(batch.policy, sources[:, None], -1),
            legal=np.take_along_axis(batch.legal, sources, -1),
        )
