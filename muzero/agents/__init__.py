"""The parts of each algorithm. Those that need torch import it only when they are made."""

from typing import TYPE_CHECKING

import numpy as np

from muzero.agents.actor_critic.acting import DirectPolicy
from muzero.agents.actor_critic.queue import TrajectoryQueue, segments_per_update
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.targets import UnrollMemory
from muzero.agents.protocol import Memory, Policy
from muzero.agents.sampling import TemperatureSampling
from muzero.config import Config
from muzero.jobs.stopwatch import OFF, Stopwatch
from muzero.records import EnvSpec, Weights
from muzero.replay.limiter import Limiter, QueueLimiter, RateLimiter

if TYPE_CHECKING:
    from muzero.agents.training import Trainer


def make_policy(
    config: Config, spec: EnvSpec, weights: Weights, device: str = "cpu", watch: Stopwatch = OFF
) -> Policy:
    if config.searches:
        return SearchPolicy(config, spec, weights, config.search.simulations, device, watch)
    return DirectPolicy(config, spec, weights, watch)


def make_final_policy(
    config: Config, spec: EnvSpec, weights: Weights, rng: np.random.Generator, watch: Stopwatch = OFF
) -> Policy:
    """As evaluation and `agent.act` play."""
    settings = config.evaluation
    search = config.search.model_copy(
        update={"simulations": settings.simulations or config.search.simulations}
    )
    policy = make_policy(config.model_copy(update={"search": search}), spec, weights, watch=watch)
    return TemperatureSampling(policy, spec, settings.temperature, rng) if settings.temperature else policy


def make_memory(config: Config, spec: EnvSpec, packs_frames: bool = False) -> Memory:
    return UnrollMemory(config, spec, packs_frames) if config.searches else TrajectoryQueue(config, spec)


def make_limiter(config: Config, updates_ahead: int) -> Limiter:
    if not config.searches:
        depth = config.actor_critic.queue if config.algorithm == "impala" else 1
        return QueueLimiter(segments_per_update(config), depth, config.max_env_steps)
    ratio = config.learner.steps_per_update
    lead = config.total_envs * config.self_play.segment_steps + int(updates_ahead * ratio)
    return RateLimiter(
        ratio, config.replay.warmup_steps, lead, config.step_budget, config.learner.early_updates
    )


def make_trainer(config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> Trainer:
    from muzero.agents.actor_critic.trainer import PolicyTrainer
    from muzero.agents.muzero.trainer import UnrollTrainer

    return (UnrollTrainer if config.searches else PolicyTrainer)(config, spec, rng, device)
