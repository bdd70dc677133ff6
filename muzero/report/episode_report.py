"""The part of a report that plays an agent: an episode, a search tree, and the model's accuracy."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import Branch, foresee, last_tree
from muzero.envs.game_env import GameEnv, after, chance_outcomes
from muzero.envs.gym_env import GymEnv
from muzero.errors import InputError
from muzero.monitoring.text import number
from muzero.ops import schedules
from muzero.ops.nests import leaves
from muzero.ops.sampling import Stream, make_rng
from muzero.ops.seats import by_seat, own, seen_by
from muzero.records import REWARD, VALUE, Array, Positions
from muzero.report import plots, video
from muzero.report.page import Markup, animation, drawing, tag
from muzero.report.watching import drawn_episode, frames_per_second
from muzero.workers.watching import Moment, realised_returns, watch

if TYPE_CHECKING:
    from muzero.api.run_agent import RunAgent

_TREE_LEGEND = "The most visited lines. A value is for the player who takes the action."
_DEPTH_LEGEND = (
    "Depth k is the model's guess from k moves before, given the actions that were taken. "
    "A value is set against the discounted return that followed. In a game, all are the first player's."
)
_MOST_MOVES = 1000
_DEPTH = 5
_TREE_DEPTH, _TREE_WIDTHS = 4, (6, 2, 2, 1)


class _Recording:
    def __init__(self, agent: RunAgent, move: int) -> None:
        self._agent, self._move = agent, move
        self.moments: list[Moment] = []
        self.tree: Branch | None = None

    def as_animation(self) -> Markup:
        scenes = self._scenes(drawn_episode(self._agent, "rgb_array", 0))
        return animation(video.as_gif(scenes, frames_per_second(self._agent), most=150, width=400))

    def as_text(self) -> Markup:
        agent = self._agent
        scenes = list(self._scenes(watch(agent.policy, agent.source, make_rng(0, Stream.USER, 0))))
        boards = [
            f"{count}. {moment.label}\n{scene or _step_text(moment)}"
            for count, (moment, scene) in enumerate(zip(self.moments, scenes), 1)
        ]
        return tag("section", *(tag("pre", text) for text in [*boards, self.moments[-1].last_scene] if text))

    def _scenes(self, episode: Iterator[Moment]) -> Iterator[Any]:
        self.moments.clear()
        for moment in itertools.islice(episode, _MOST_MOVES):
            self.moments.append(moment._replace(scene=None, shown=_observation_text(moment.shown)))
            if isinstance(self._agent.policy, SearchPolicy) and len(self.moments) <= self._move:
                self.tree = last_tree(self._agent.policy)
            yield moment.scene


def episode_report(name: str, agent: RunAgent, move: int) -> Iterator[Markup]:
    """`move` counts from 1. If the episode is shorter, its last move's tree is shown."""
    recording = _Recording(agent, move)
    yield tag("h2", f"An episode of {name}")
    try:
        yield recording.as_text() if isinstance(agent.env, GameEnv) else recording.as_animation()
    except InputError as error:  # the env cannot be drawn
        yield from (tag("p", error), recording.as_text())
    moments, tree = recording.moments, recording.tree
    outcome = (
        "Its first"
        if moments[-1].score is None or moments[-1].is_cut
        else f"Return {number(moments[-1].score)} in"
    )
    yield tag(
        "p", f"{outcome} {len(moments):,} moves, by the weights of update {agent.weights.training_step:,}."
    )
    if agent.spec.kind == "vector" and isinstance(agent.env, GymEnv):
        features = np.array([moment.positions.observation[0, -agent.spec.shape[0] :] for moment in moments])
        yield from (tag("h3", "What it observed"), drawing("observations", plots.observations(features)))
    if tree:
        move = min(move, len(moments))
        names = functools.partial(_edge_name, agent, moments[move - 1].state)
        yield tag("h3", f"The search at move {move}, which chose {moments[move - 1].label}")
        yield from (tag("p", _TREE_LEGEND), drawing("search tree", plots.tree(_twig([tree], names))))
    if not agent.env.spec.agents:
        yield tag("h3", "Predictions against what happened")
        yield from (tag("p", _DEPTH_LEGEND), drawing("predictions", _foresight(agent, moments)))


def _observation_text(observation: Any) -> str:
    """A line for each part."""
    return "".join(
        f"saw {name[1:] + ' ' if name else ''}{np.array2string(np.ravel(part), precision=3, threshold=12)}\n"
        for name, part in leaves(observation)
        if part is not None
    )


def _step_text(moment: Moment) -> str:
    return f"{moment.shown}reward {number(np.ravel(moment.reward)[0])}"


def _edge_name(agent: RunAgent, state: Any, path: list[Branch]) -> str:
    """Of the last edge on the path from the root, whose position is `state` in a game."""
    env, edge = agent.env, path[-1].edge
    if path[-2].is_chance and isinstance(env, GameEnv) and agent.config.algorithm == "alphazero":
        return _outcome_name(env, state, path)
    if path[-2].is_chance or agent.config.search.candidates:
        return f"{'outcome' if path[-2].is_chance else 'draw'} {edge}"
    if not isinstance(env, GameEnv):
        return f"action {env.native(edge)}"
    # A learned model has a chance node after every move, whether or not the game has one.
    moves = [child.edge for parent, child in itertools.pairwise(path) if not parent.is_chance]
    name = env.line_text(state, moves)[-1]
    return f"action {name}" if name.isdecimal() else name


def _outcome_name(game: GameEnv, state: Any, path: list[Branch]) -> str:
    for parent, child in itertools.pairwise(path):
        outcomes = chance_outcomes(state)[0] if parent.is_chance else ()
        if len(outcomes) > max(game.spec.num_actions, game.spec.chance_outcomes):  # search drew a sample
            return f"draw {path[-1].edge}"
        action = outcomes[child.edge] if outcomes else child.edge
        state = after(state, action)
    return f"outcome {action}"


def _twig(path: list[Branch], name_of: Callable[[list[Branch]], str]) -> plots.Twig:
    branch, depth = path[-1], len(path) - 1
    shown = branch.children[: _TREE_WIDTHS[depth]] if depth < _TREE_DEPTH else []
    name, prior = (name_of(path), f"prior {branch.prior:.2f}, ") if depth else ("root", "")
    visits, kind = branch.visits - (not depth), "proven" if branch.is_proven else "value"
    label = f"{name}: {visits} visit{'s' * (visits != 1)}\n{prior}{kind} {number(branch.value)}"
    return plots.Twig(
        label, branch.visits / path[0].visits, [_twig([*path, child], name_of) for child in shown]
    )


def _foresight(agent: RunAgent, moments: list[Moment]) -> plots.Figure:
    config, count = agent.config, len(moments)
    discount = schedules.discount(config.learner, agent.weights.training_step)
    rewards, returns = realised_returns(moments, discount, config.env.reward_clip)
    if not config.searches:
        return plots.foresight(
            {"value": np.array([[each.result.value[0] for each in moments]])}, {"value": returns}
        )
    depth = min(_DEPTH, count) if config.learner.unroll else 0
    observation, past_actions, legal = map(np.concatenate, zip(*(moment.positions[:3] for moment in moments)))
    positions = Positions(observation, past_actions, legal)
    if config.model.core:
        after = np.concatenate([np.asarray(moment.result.memory) for moment in moments])
        positions = positions._replace(memory=np.pad(after[:-1], [(1, 0), (0, 0)]))
    actions = np.concatenate([moment.result.action for moment in moments])
    ahead = np.minimum(np.arange(count) + np.arange(depth)[:, None], count - 1)
    outputs = foresee(config, agent.env.spec, agent.weights, positions, actions[ahead])
    players, seats = np.array([moment.player for moment in moments]), agent.env.spec.seats

    def first_players(numbers: Array, moves: slice) -> Array:
        return own(seen_by(numbers, players[moves], 0))

    if seats:
        outputs = by_seat(outputs, agent.env.spec.num_actions, seats)
    predicted = {name: np.full((depth + 1, count), np.nan) for name in ("value", "reward")}
    for k, row in enumerate(outputs):
        predicted["value"][k, k:] = first_players(row[: count - k, VALUE], slice(k, None))
        if k:  # the reward of the move that led there
            predicted["reward"][k, k - 1 :] = first_players(row[: count - k + 1, REWARD], slice(k - 1, None))
    real = {"value": returns} | ({"reward": rewards} if depth else {})
    return plots.foresight(predicted, {name: first_players(each, slice(None)) for name, each in real.items()})
