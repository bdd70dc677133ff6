"""Simulations per second of each variant's search beside plain MuZero's, on one core.

python benchmarks/branches.py
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from open_spiel.python.algorithms import mcts
from search import NETWORKS, SIMULATIONS, random_model
from timing import rates

from muzero.agents.muzero.acting import SearchPolicy
from muzero.config.layers import make_layer
from muzero.records import LOGITS, VALUE, EnvSpec, Line
from muzero.runtime.resolve import for_new_run
from muzero.search import Exploration
from muzero.workers.learner import Learner

EXPLORE = Exploration(np.random.default_rng(0))


def searcher(spec: EnvSpec, trees: int, **settings: Any) -> Callable[[], object]:
    config, _, weights, positions = random_model(spec, trees, **settings)
    return functools.partial(SearchPolicy(config, spec, weights, SIMULATIONS).decide, positions, EXPLORE)


def learned_models(network: str, trees: int) -> dict[str, float]:
    spec, shape = NETWORKS[network]
    model, sampled = {**shape, "bins": 21}, {"candidates": 8}
    several = dataclasses.replace(spec, num_actions=1)
    jobs = {
        "plain": searcher(spec, trees, model=model),
        "continuous": searcher(
            dataclasses.replace(several, controls=((True, True),) * 2), trees, model=model, search=sampled
        ),
        "multi-discrete": searcher(
            dataclasses.replace(several, components=(4, 4)), trees, model=model, search=sampled
        ),
        "stochastic": searcher(spec, trees, model={**model, "chance_codes": 16}),
    }
    return {name: rate * trees * SIMULATIONS for name, rate in rates(jobs).items()}


def real_game(trees: int) -> dict[str, float]:
    """OpenSpiel's Python MCTS calls our compiled network, once for each position."""
    config, spec, source = for_new_run(make_layer({"env": "connect4", "algorithm": "alphazero"}))
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), SIMULATIONS)
    states = [game.follow(Line(0, [tree % 7, tree // 7 % 7])) for tree in range(trees)]

    class Network(mcts.Evaluator):
        def __init__(self) -> None:
            self.priors: dict[tuple[int, ...], list[tuple[int, float]]] = {}

        def evaluate(self, state: Any) -> list[float]:
            outputs, legal = policy.model.initial(game.positions([state]))[0], state.legal_actions()
            shares = np.exp(outputs[LOGITS:][legal])
            self.priors[tuple(state.history())] = list(zip(legal, (shares / shares.sum()).tolist()))
            value = float(outputs[VALUE])
            return [-value, value] if state.current_player() else [value, -value]

        def prior(self, state: Any) -> list[tuple[int, float]]:
            return self.priors[tuple(state.history())].copy()

    bot = mcts.MCTSBot(
        game.game, 1.25, SIMULATIONS, Network(), solve=False, child_selection_fn=mcts.SearchNode.puct_value
    )
    jobs = {
        "alphazero": lambda: policy.decide(game.positions(states), EXPLORE),
        "OpenSpiel's MCTS": lambda: [bot.mcts_search(state) for state in states],
    }
    return {name: rate * trees * SIMULATIONS for name, rate in rates(jobs, rounds=3).items()}


def show(case: str, found: dict[str, float], base: str) -> None:
    print(
        f"{case:12}",
        ", ".join(f"{name} {rate:,.0f} ({rate / found[base]:.2f}x)" for name, rate in found.items()),
    )


def main() -> None:
    torch.set_num_threads(1)
    for trees in (16, 256):
        for network in ("small", "medium"):
            show(f"{network} {trees}", learned_models(network, trees), "plain")
    show("connect4 16", real_game(16), "OpenSpiel's MCTS")


if __name__ == "__main__":
    main()
