"""Playing a game against an agent in the terminal, or watching the agent play."""

from collections.abc import Sequence
from pathlib import Path

from muzero.api.run_agent import load_run
from muzero.api.saved import Factory, PathLike
from muzero.api.terminal_game import play_game
from muzero.envs.game_env import GameEnv
from muzero.errors import InputError
from muzero.ops.sampling import Stream, make_rng
from muzero.report.watching import has_display, show

_SEATS = ("first", "second", "third", "fourth", "fifth", "sixth")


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
    start: str | Sequence[str | int] | None = None,
) -> None:
    """`seat` is the person's in a game: `first`, `second` and so on, or `none` to watch.

    `start` lists the moves, by name or by number, that lead to a game's starting position.
    """
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be 1 or more and seed 0 or more, not {episodes} and {seed}.")
    agent = load_run(run_dir, checkpoint, simulations, env=env, trust=trust)
    game = agent.env
    seats = [*_SEATS[: max(game.spec.num_players, 2)], "none"]
    if (seat := seat.lower()) not in seats:
        raise InputError(f"The seat must be one of {', '.join(seats)}, not '{seat}'.")
    if not isinstance(game, GameEnv):
        if start:
            raise InputError(f"A starting position needs a game, and '{game.spec.name}' is not one.")
        if not (out or has_display()):
            names = (Path(f"episode{f'-{count}' * (count > 1)}.gif") for count in range(1, 10_000))
            out = next(path for path in names if not path.exists())
            print("There is no display, so the episode goes to a file.")
        show(agent, episodes, seed, Path(out).expanduser() if out else None)
        return
    if out:
        raise InputError(f"'{game.spec.name}' is shown as text, so it has no video.")
    person = seats.index(seat) if game.spec.num_players > 1 and seat != "none" else None
    moves = [start] if isinstance(start, str) else list(map(str, start or ()))
    for episode in range(episodes):
        if not play_game(agent, game, person, moves, make_rng(seed, Stream.USER, episode)):
            return
