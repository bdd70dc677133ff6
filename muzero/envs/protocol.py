"""What every family of env is adapted to."""

from typing import Any, NamedTuple, Protocol

from muzero.config.settings import EnvSettings
from muzero.records import Array, EnvSpec

ENDLESS_STEPS = 100_000  # an episode that lasts this long is taken for one that will not end
ENDLESS_MOVES = 10_000  # likewise for a game against an opponent, whose moves cost more


class View(NamedTuple):
    frame: Array  # [*O]
    legal: Array | None = None  # bool [A]; None if every action is
    player: int = 0


class Step(NamedTuple):
    view: View
    reward: Any  # raw, for the player who moved: a number, or one for each seat
    terminated: bool
    truncated: bool = False
    cut: bool = False  # truncated by us, and not by the env
    life_lost: bool = False  # an end for learning, after which the same game goes on
    statistics: dict[str, float] | None = None  # of the episode's infos, at its end


class Env(Protocol):
    spec: EnvSpec
    settings: EnvSettings  # with what was inferred filled in

    def reset(self, seed: int) -> View:
        """Begin an episode or, after a lost life, the next life."""

    def step(self, action: Any) -> Step: ...

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        """From what the user's own env gives."""

    def native(self, action: Any) -> Any:
        """The action as the user's own env takes it."""

    def close(self) -> None: ...
