"""A user's own bot: a function from a game's state, or an env's observation, to an action."""

from pathlib import Path
from typing import Any

from muzero.errors import InputError
from muzero.jobs import pulse
from muzero.usercode.importing import FACTORY, factories, import_object, is_file_reference, lasting_name


def short_name(opponent: str) -> str:
    """As scores and metrics have it: with no folder."""
    if is_file_reference(opponent):
        return Path(opponent).name
    return lasting_name(opponent).removeprefix(FACTORY)


class Bot:
    def __init__(self, reference: str) -> None:
        self.name = short_name(reference)
        if reference.startswith(FACTORY) and reference not in factories:
            raise InputError(
                f"The bot '{self.name}' was a Python function. Pass it again, in evaluation.opponents."
            )
        self._function = import_object(reference)
        if not callable(self._function):
            raise InputError(f"The bot '{self.name}' must be a function, not {self._function!r}.")

    def __call__(self, shown: Any) -> Any:
        pulse.beat()
        try:
            return self._function(shown)
        except Exception as error:
            raise InputError(f"The bot '{self.name}' raised {type(error).__name__}: {error}") from error

    def refusal(self, action: Any, reason: str) -> InputError:
        return InputError(f"The bot '{self.name}' gave {action!r}, which is {reason}.")
