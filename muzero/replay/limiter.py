"""Holds updates per env step to a set ratio, however many actors there are and however fast."""


class RateLimiter:
    def __init__(self, steps_per_update: float, warmup: int, lead: int, budget: int | None) -> None:
        self._steps_per_update = steps_per_update
        self._warmup = warmup
        self._lead = max(lead, steps_per_update)  # how far actors may run ahead of the learner
        self._budget = budget
        self._reserved: dict[int, int] = {}  # steps being played, by actor
        self.steps = 0
        self.updates = 0

    def reserve(self, actor: int, wanted: int) -> int:
        """How many steps the actor may play now. None are granted while the learner is behind."""
        self._reserved.pop(actor, None)
        promised = self.steps + sum(self._reserved.values())
        if promised >= self._warmup + self.updates * self._steps_per_update + self._lead:
            return 0
        self._reserved[actor] = max(0, min(wanted, self._budget - promised)) if self._budget else wanted
        return self._reserved[actor]

    def deliver(self, actor: int, steps: int) -> None:
        self._reserved.pop(actor, None)
        self.steps += steps

    @property
    def updates_due(self) -> int:
        return max(0, int((self.steps - self._warmup) / self._steps_per_update + 1e-9) - self.updates)
