"""Tells an env's rare errors, which cost one episode each, from a fault that persists."""

import time

from muzero.errors import EnvError, InterfaceError

_HEALTHY_STEPS = 100
_LONGEST_WAIT = 0.5


class Faults:
    def __init__(self, limit: int, waits: bool = False) -> None:
        """A fault persists once `limit` episodes in a row end in one, each within a hundred steps or at
        the same step as the last.

        With `waits`, an env that fails at once gets a moment before the next try, as in an outage.
        """
        self._limit, self._waits = limit, waits
        self._in_a_row = self._last_step = 0
        self._messages: list[str] = []

    @classmethod
    def for_a_run(cls, envs: int) -> Faults:
        return cls(max(20, 3 * envs), waits=True)  # one outage fails all of them together

    def note(self, error: EnvError, steps: int) -> None:
        """Raises if the fault persists. `steps` is how long the episode had lasted."""
        is_sporadic, self._last_step = steps >= _HEALTHY_STEPS and steps != self._last_step, steps
        self._in_a_row = 1 if is_sporadic else self._in_a_row + 1
        if isinstance(error, InterfaceError) or self._limit == 1:
            raise error
        if self._in_a_row >= self._limit:
            raise EnvError(f"{error} That is {self._limit} faults with no whole episode between.") from error
        self._messages.append(str(error))
        if self._waits and steps <= 1:
            time.sleep(min(0.01 * 2**self._in_a_row, _LONGEST_WAIT))

    def clear(self) -> None:
        """An episode has been played to its end."""
        self._in_a_row = 0

    def take(self) -> list[str]:
        """The errors since the last call."""
        messages, self._messages = self._messages, []
        return messages
