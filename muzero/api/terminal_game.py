"""One game in the terminal, between a person and an agent."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from muzero.api.agent import Agent
from muzero.envs import protocol
from muzero.envs.game_env import GameEnv, settle_chance
from muzero.errors import InputError
from muzero.monitoring.console import print_table
from muzero.monitoring.text import number
from muzero.ops.sampling import draw_seed

_MOST_MOVES_SHOWN = 12
QUIT, UNDO, HINT = "quit", "undo", "hint"
_COMMANDS = {"q": QUIT, "quit": QUIT, "exit": QUIT, "u": UNDO, "undo": UNDO, "h": HINT, "hint": HINT}


def play_game(
    agent: Agent, game: GameEnv, person: int | None, start: Sequence[str], rng: np.random.Generator
) -> bool:
    """False if the person has left."""
    state, earlier = _starting_position(game, start, rng), list[Any]()
    is_secret = person is not None and game.hides_information
    agent.reset()
    for _ in range(game.spec.max_episode_steps or protocol.ENDLESS_MOVES):
        settle_chance(state, rng)
        if state.is_terminal():
            break
        if game.player(state) != person:
            if not is_secret:
                print(f"\n{game.text(state)}\n")
            state.apply_action(_answer(agent, game, state, is_secret))
            continue
        while not isinstance(action := _turn(agent, game, state, is_secret), int):
            if action == QUIT:
                return False
            if earlier:
                state = earlier.pop()
            else:
                print(
                    "There is no move to take back."
                    if game.can_copy
                    else "This game cannot be copied, so has no undo."
                )
        earlier += [state.clone()] if game.can_copy else []
        state.apply_action(action)
    print(f"\n{game.text(state)}\n\n{_verdict(game, state, person)}")
    return True


def _starting_position(game: GameEnv, start: Sequence[str], rng: np.random.Generator) -> Any:
    state, waiting = game.new_state(draw_seed(rng)), list(start)
    while waiting:
        settle_chance(state, rng)
        text = waiting.pop(0)
        names = {} if state.is_terminal() else _move_names(game, state)
        if len(matches := _matching(text, names)) == 1:
            state.apply_action(matches[0])
        elif (
            len(words := re.findall(r"(?:\([^)]*\)|[^\s,])+", text)) > 1
        ):  # a name may have a comma or a space too
            waiting[:0] = words
        else:
            raise InputError(
                f"'{text}' is no move on the way to the start. {_listed(names) or 'The game is over'}."
            )
    return state


def _turn(agent: Agent, game: GameEnv, state: Any, is_secret: bool) -> int | str:
    print(f"\n{game.private_text(state, game.player(state)) if is_secret else game.text(state)}\n")
    while (answer := ask(game, state)) == HINT:
        try:
            _show_analysis(agent, game, state, None, "you")
        except InputError as error:
            print(f"There is no hint: {error}")
    return answer


def ask(game: GameEnv, state: Any) -> int | str:
    """A move, or a command. A move's name goes before a command's."""
    names = _move_names(game, state)
    print(_listed(names))
    while True:
        try:
            text = input("Your move (h hints, u undoes, q quits): ").strip()
        except EOFError:
            print()
            return QUIT
        if len(matches := _matching(text, names)) == 1:
            return matches[0]
        if _plain(text) in _COMMANDS:
            return _COMMANDS[_plain(text)]
        print(f"'{text}' is {'more than one' if matches else 'not a legal'} move here. {_listed(names)}")


def _move_names(game: GameEnv, state: Any) -> dict[int, str]:
    return {action: game.move_text(state, action) for action in game.legal_actions(state)}


def _are_numbered(names: dict[int, str]) -> bool:
    """Where names are numbers, a second numbering would only mislead."""
    return not any(name.strip().isdecimal() for name in names.values())


def _listed(names: dict[int, str]) -> str:
    shown = (
        [f"{action} = {name}" for action, name in names.items()] if _are_numbered(names) else names.values()
    )
    return f"Moves: {', '.join(shown)}" if names else ""


def _matching(text: str, names: dict[int, str]) -> list[int]:
    numbered = _are_numbered(names)
    exact = [action for action, name in names.items() if text in (name, str(action) if numbered else name)]
    return exact or [action for action, name in names.items() if _plain(name) == _plain(text)]


def _plain(text: str) -> str:
    return "".join(text.lower().split())


def _answer(agent: Agent, game: GameEnv, state: Any, is_secret: bool) -> int:
    action = agent.act(state) - game.native(0)
    # A move may itself be hidden, and only the rules know.
    print("The agent moves." if is_secret else f"The agent plays {game.move_text(state, action)}.")
    config = agent.config
    if config.searches and not (is_secret or config.search.candidates or config.env.history > 1):
        _show_analysis(agent, game, state, action, "the agent")
    return action


def _show_analysis(agent: Agent, game: GameEnv, state: Any, chosen: int | None, whose: str) -> None:
    found = agent.analyse(state)
    line = [action - game.native(0) for action in found.line]
    chosen = line[0] if chosen is None else chosen
    moves = sorted(
        game.legal_actions(state), key=lambda move: (move != chosen, -found.visits[move], -found.prior[move])
    )
    values = [f"{q:+,.2f}" if visits else "" for q, visits in zip(found.q, found.visits)]
    rows = [
        [
            game.move_text(state, move) + " *" * (move == chosen),
            f"{found.prior[move]:.1%}",
            found.visits[move],
            values[move],
        ]
        for move in moves[:_MOST_MOVES_SHOWN]
    ]
    print_table(["move", "prior", "visits", f"value to {whose}"], rows)
    if len(line) > 1:
        print(f"Expected: {', '.join(game.line_text(state, line))}")


def _verdict(game: GameEnv, state: Any, person: int | None) -> str:
    if not state.is_terminal():
        return "The game is cut before its end, and counts as a draw."
    returns = game.returns(state)
    listed = f"Returns: {', '.join(map(number, returns))}."
    if person is None or not game.spec.is_contest:
        return listed
    margin = returns[person] - max(each for seat, each in enumerate(returns) if seat != person)
    return "You win." if margin > 0 else "The agent wins." if margin < 0 else "A draw."
