"""Holds updates per env step to a set ratio, however many actors there are and however fast."""

from muzero.records import State


class RateLimiter:
    def __init__(self, steps_per_update: float, warmup: int, lead: int, budget: int | None) -> None:
        self._steps_per_update = steps_per_update
        self._origin: float = warmup  # the step count from which updates fall due
        self._lead = max(lead, steps_per_update)  # how far actors may run ahead of the learner
        self._budget = budget
        self._reserved: dict[int, int] = {}  # steps being played, by actor
        self._promised = 0  # their sum
        self.steps = 0
        self.updates = 0

    def reserve(self, actor: int, wanted: int) -> int:
        """How many steps the actor may play now. None are granted while the learner is behind."""
        self.release(actor)
        promised = self.steps + self._promised
        if promised >= self._origin + self.updates * self._steps_per_update + self._lead:
            return 0
        self._reserved[actor] = max(0, min(wanted, self._budget - promised)) if self._budget else wanted
        self._promised += self._reserved[actor]
        return self._reserved[actor]

    def release(self, actor: int) -> None:
        self._promised -= self._reserved.pop(actor, 0)

    def deliver(self, actor: int, steps: int) -> None:
        self.release(actor)
        self.steps += steps

    @property
    def updates_due(self) -> int:
        return max(0, int((self.steps - self._origin) / self._steps_per_update + 1e-9) - self.updates)

    def state_dict(self) -> State:
        return {"env_steps": self.steps, "origin": self._origin, "steps_per_update": self._steps_per_update}

    def load_state_dict(self, state: State, updates: int) -> None:
        """A new ratio holds from here on, not for the steps already played."""
        self.steps, self.updates = state["env_steps"], updates
        if updates:
            self._origin = state["origin"] + updates * (state["steps_per_update"] - self._steps_per_update)
