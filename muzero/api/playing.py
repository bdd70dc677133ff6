"""Playing a game against an agent in the terminal, or watching the agent play."""

from pathlib import Path
from typing import Any

import numpy as np

from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import last_tree, root_priors
from muzero.api.agent import Agent, load
from muzero.api.saved import Factory, PathLike
from muzero.envs import protocol
from muzero.envs.game_env import GameEnv, settle_chance
from muzero.errors import InputError
from muzero.monitoring.console import number, print_table
from muzero.ops.sampling import Stream, make_rng
from muzero.report.watching import has_display, show

_MOST_MOVES_SHOWN = 12
_SEATS = {"first": 0, "second": 1, "none": None}
_QUIT = ("q", "quit", "exit")


def play(
    run_dir: PathLike,
    seat: str = "first",
    out: PathLike | None = None,
    episodes: int = 1,
    seed: int = 0,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    env: str | Factory | None = None,
    trust: bool = False,
) -> None:
    """`seat` is the person's in a two-player game: `first`, `second`, or `none` to watch."""
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be 1 or more and seed 0 or more, not {episodes} and {seed}.")
    if (seat := seat.lower()) not in _SEATS:
        raise InputError(f"The seat must be one of {', '.join(_SEATS)}, not '{seat}'.")
    agent = load(run_dir, checkpoint, simulations, env=env, trust=trust)
    game = agent.env
    if not isinstance(game, GameEnv):
        if not (out or has_display()):
            names = (Path(f"episode{f'-{count}' * (count > 1)}.gif") for count in range(1, 10_000))
            out = next(path for path in names if not path.exists())
            print("There is no display, so the episode goes to a file.")
        show(agent, episodes, seed, Path(out).expanduser() if out else None)
        return
    if out:
        raise InputError(f"'{game.spec.name}' is shown as text, so it has no video.")
    person = _SEATS[seat] if game.spec.num_players == 2 else None
    for episode in range(episodes):
        if not _play_game(agent, game, person, make_rng(seed, Stream.USER, episode)):
            return


def _play_game(agent: Agent, game: GameEnv, person: int | None, rng: np.random.Generator) -> bool:
    """False if the person has left."""
    state = game.new_state()
    agent.reset()
    for _ in range(game.spec.max_episode_steps or protocol.ENDLESS_MOVES):
        settle_chance(state, rng)
        if state.is_terminal():
            break
        print(f"\n{game.text(state)}\n")
        action = _ask(game, state) if state.current_player() == person else _answer(agent, game, state)
        if action is None:
            return False
        state.apply_action(action)
    if not state.is_terminal():
        print(f"\n{game.text(state)}\n\nThe game is cut before its end, and counts as a draw.")
        return True
    score = game.returns(state)[person or 0]
    verdict = "You win." if score > 0 else "The agent wins." if score < 0 else "A draw."
    returns = f"Returns: {', '.join(map(number, game.returns(state)))}."
    print(f"\n{game.text(state)}\n\n{returns if person is None else verdict}")
    return True


def _ask(game: GameEnv, state: Any) -> int | None:
    names = {action: game.move_text(state, action) for action in game.legal_actions(state)}
    # Where names are numbers, a second numbering would only mislead.
    numbered = not any(name.strip().isdecimal() for name in names.values())
    listed = ", ".join(f"{action} = {name}" if numbered else name for action, name in names.items())
    print(f"Moves: {listed}")
    while True:
        try:
            text = input("Your move (q quits): ").strip()
        except EOFError:
            print()
            return None
        exact = [
            action for action, name in names.items() if text in (name, str(action) if numbered else name)
        ]
        matches = exact or [action for action, name in names.items() if _plain(name) == _plain(text)]
        if len(matches) == 1:
            return matches[0]
        if _plain(text) in _QUIT:
            return None
        print(f"'{text}' is {'more than one' if matches else 'not a legal'} move here. Type one of: {listed}")


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def _answer(agent: Agent, game: GameEnv, state: Any) -> int:
    action, policy = agent.act(state), getattr(agent.policy, "inner", agent.policy)
    print(f"The agent plays {game.move_text(state, action)}.")
    config = agent.config
    if isinstance(policy, SearchPolicy) and not (config.search.candidates or config.env.history > 1):
        tried = {branch.edge: branch for branch in last_tree(policy).children}
        priors = root_priors(policy, game.positions([state]))[0]
        untried = sorted(set(game.legal_actions(state)) - set(tried), key=lambda move: -priors[move])
        rows = [
            [game.move_text(state, move) + " *" * (move == action), f"{priors[move]:.1%}"]
            + ([tried[move].visits, f"{tried[move].value:+,.2f}"] if move in tried else [0, ""])
            for move in [*tried, *untried][:_MOST_MOVES_SHOWN]
        ]
        print_table(["move", "prior", "visits", "value to the agent"], rows)
    return action
