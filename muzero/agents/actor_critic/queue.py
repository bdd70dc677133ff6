"""Segments waiting for the learner. Their rows lie in the store, which stacks frames and is saved."""

from collections import deque

import numpy as np

from muzero.config import Config
from muzero.records import Array, EnvSpec, Reanalysis, Segment, Trajectories
from muzero.replay.store import Store


def segments_per_update(config: Config) -> int:
    return 1 if config.algorithm == "a3c" else config.self_play_workers


class TrajectoryQueue:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.store = Store(config, spec)
        self._config, self._spec = config, spec
        self._trained = spec.trained(config.env.trained_agents)
        self._waiting: deque[Array] = deque()  # [T, streams] ids of rows that moves were made from; -1 pads

    @property
    def can_sample(self) -> bool:
        return bool(self._waiting)

    def add(self, segment: Segment) -> None:
        store, first_id = self.store, self.store.next_id
        slots = store.add(segment)
        store.prioritise(slots, np.ones(len(slots)))  # which counts them as stored
        streams = segment.rows.stream[store.links.following[slots] - first_id]
        order = np.argsort(streams, kind="stable")
        times = np.arange(len(order)) - np.searchsorted(streams[order], streams[order])
        trained = np.tile(self._trained, self._config.envs_of(segment.actor))
        ids = np.full((self._config.self_play.segment_steps, len(trained)), -1)
        ids[times, streams[order]] = store.ids_at(slots[order])
        self._waiting.append(ids[:, trained])

    def sample(self, training_step: int, rng: np.random.Generator) -> Trajectories:
        store, links = self.store, self.store.links
        taken = [self._waiting.popleft() for _ in range(segments_per_update(self._config))]
        ids = np.concatenate(taken, 1)
        real = ids >= store.oldest_id
        slots, led_to = ids % store.capacity, links.following[ids % store.capacity]
        after = led_to % store.capacity
        continues = real & (led_to == np.pad(ids[1:], [(0, 1), (0, 0)], constant_values=-1))
        cut = real & ~continues & ~links.terminal[after]
        positions, last = store.positions(slots), store.positions(after[cut])
        action = store.action[after].astype(self._spec.action_dtype)
        action[~real] = 0
        return Trajectories(
            ids=np.zeros(0, np.int64),
            observation=positions.observation,
            past_actions=positions.past_actions,
            legal=positions.legal,
            policy=store.policy[slots],
            action=action,
            reward=links.reward[after] * real,
            real=real,
            first=links.previous[slots] < 0,
            continues=continues,
            cut=cut,
            cut_observation=last.observation,
            cut_past_actions=last.past_actions,
            memory=store.memory[slots[0]],
        )

    def request_reanalysis(self, env_steps: int, rng: np.random.Generator) -> None:
        return None

    def write_back(self, reanalysis: Reanalysis) -> None:
        return
