"""The parts of each algorithm. Those that need torch import it only when they are made."""

import numpy as np

from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.targets import UnrollMemory
from muzero.agents.protocol import Memory, Policy, Trainer
from muzero.config import Config
from muzero.ops.stopwatch import OFF, Stopwatch
from muzero.records import EnvSpec, Weights


def make_policy(
    config: Config,
    spec: EnvSpec,
    weights: Weights,
    evaluating: bool = False,
    device: str = "cpu",
    watch: Stopwatch = OFF,
) -> Policy:
    simulations = (evaluating and config.evaluation.simulations) or config.search.simulations
    return SearchPolicy(config, spec, weights, simulations, device, watch)


def make_memory(config: Config, spec: EnvSpec) -> Memory:
    return UnrollMemory(config, spec)


def make_trainer(config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> Trainer:
    from muzero.agents.muzero.trainer import UnrollTrainer

    return UnrollTrainer(config, spec, rng, device)
