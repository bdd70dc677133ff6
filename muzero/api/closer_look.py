"""The part of a report that plays an agent: an episode, a search tree, and the model's accuracy."""

import itertools
from collections.abc import Iterator

import numpy as np

from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import Branch, foresee, last_tree
from muzero.api.agent import Agent
from muzero.api.watching import drawn_episode, frames_per_second
from muzero.envs.game_env import GameEnv
from muzero.errors import InputError
from muzero.ops.sampling import Stream, make_rng
from muzero.records import REWARD, VALUE, Array, Positions
from muzero.report import plots, video
from muzero.report.console import number
from muzero.report.page import Markup, animation, drawing, tag
from muzero.workers.watching import Moment, realised_returns, watch

_TREE_LEGEND = "The most visited lines. A value is for the player who takes the action."
_DEPTH_LEGEND = (
    "Depth k is the model's guess from k moves before, given the actions that were taken. "
    "A value is set against the discounted return that followed."
)
_MOST_MOVES = 1000
_DEPTH = 5
_TREE_DEPTH, _TREE_WIDTHS = 4, (6, 2, 2, 1)


def closer_look(name: str, agent: Agent, move: int) -> list[Markup]:
    """`move` counts from 1. If the episode is shorter, its last move's tree is shown."""
    parts = [tag("h2", f"An episode of {name}")]
    moments: list[Moment] = []
    trees: list[Branch] = []

    def scenes(episode: Iterator[Moment]) -> Iterator[Array]:
        moments.clear()
        for moment in itertools.islice(episode, _MOST_MOVES):
            moments.append(moment._replace(scene=moment.scene if is_game else None))
            if isinstance(agent.policy, SearchPolicy) and len(moments) <= move:
                trees[:] = [last_tree(agent.policy)]
            yield moment.scene

    is_game = isinstance(agent.env, GameEnv)
    try:
        gif = (
            video.as_gif(scenes(drawn_episode(agent, "rgb_array", 0)), frames_per_second(agent), 150, 400)
            if not is_game
            else None
        )
    except InputError as error:
        gif = None
        parts.append(tag("p", error))
    if gif:
        parts.append(animation(gif))
    else:
        list(scenes(watch(agent.policy, agent.source, make_rng(0, Stream.USER, 0))))
        boards = [
            f"{count}. {each.label}\n{each.scene or f'reward {number(each.reward)}'}"
            for count, each in enumerate(moments, 1)
        ]
        parts.append(
            tag("section", *(tag("pre", text) for text in [*boards, moments[-1].last_scene] if text))
        )
    score = moments[-1].score
    ending = (
        f"Its first {len(moments):,} moves"
        if score is None
        else f"Return {number(score)} in {len(moments):,} moves"
    )
    parts.append(tag("p", f"{ending}, by the weights of update {agent.weights.training_step:,}."))
    if trees:
        move = min(move, len(moments))
        parts += [
            tag("h3", f"The search at move {move}, which chose {moments[move - 1].label}"),
            tag("p", _TREE_LEGEND),
        ]
        parts.append(
            drawing(
                plots.tree(_twig(trees[0], "root", trees[0].visits, 0, bool(agent.config.search.candidates)))
            )
        )
    if not agent.env.spec.agents:
        parts += [
            tag("h3", "Predictions against what happened"),
            tag("p", _DEPTH_LEGEND),
            drawing(_foresight(agent, moments)),
        ]
    return parts


def _twig(branch: Branch, name: str, total: int, depth: int, sampled: bool) -> plots.Twig:
    kind = "outcome" if branch.is_chance else "draw" if sampled else "action"
    shown = branch.children[: _TREE_WIDTHS[depth]] if depth < _TREE_DEPTH else []
    children = [_twig(child, f"{kind} {child.edge}", total, depth + 1, sampled) for child in shown]
    prior = f"prior {branch.prior:.2f}, " * bool(depth)
    visits = branch.visits - (not depth)
    label = f"{name}: {visits} visit{'s' * (visits != 1)}\n{prior}value {number(branch.value)}"
    return plots.Twig(label, branch.visits / total, children)


def _foresight(agent: Agent, moments: list[Moment]) -> plots.Figure:
    config, count = agent.config, len(moments)
    rewards, returns = realised_returns(moments, config.learner.discount, config.env.reward_clip)
    if not config.searches:
        return plots.foresight(
            {"value": np.array([[each.result.value[0] for each in moments]])}, {"value": returns}
        )
    depth = min(_DEPTH, count) if config.learner.unroll else 0
    observation, past_actions, legal = map(np.concatenate, zip(*(moment.positions[:3] for moment in moments)))
    positions = Positions(observation, past_actions, legal)
    actions = np.concatenate([moment.result.action for moment in moments])
    ahead = np.minimum(np.arange(count) + np.arange(depth)[:, None], count - 1)
    outputs = foresee(config, agent.env.spec, agent.weights, positions, actions[ahead])
    predicted = {name: np.full((depth + 1, count), np.nan) for name in ("value", "reward")}
    for k, row in enumerate(outputs):
        predicted["value"][k, k:] = row[: count - k, VALUE]
        if k:  # the reward of the move that led there
            predicted["reward"][k, k - 1 :] = row[: count - k + 1, REWARD]
    return plots.foresight(predicted, {"value": returns, "reward": rewards} if depth else {"value": returns})
