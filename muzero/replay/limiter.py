"""Who may go on, the actors or the learner, however many actors there are and however fast."""

from abc import ABC, abstractmethod
from collections import Counter, deque

from muzero.ops.schedules import UpdateRatio
from muzero.records import State


class Limiter(ABC):
    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self._reserved: dict[int, int] = {}  # steps being played, by actor
        self._promised = 0  # their sum
        self.steps = 0
        self.updates = 0  # handed to the learner

    def reserve(self, actor: int, wanted: int) -> int:
        """How many steps the actor may play now. None are granted while the learner is behind."""
        self.release(actor)
        if self._must_wait(actor):
            return 0
        self._reserved[actor] = max(0, min(wanted, self._budget - self.granted)) if self._budget else wanted
        self._promised += self._reserved[actor]
        return self._reserved[actor]

    @property
    def granted(self) -> int:
        return self.steps + self._promised

    def release(self, actor: int) -> None:
        self._promised -= self._reserved.pop(actor, 0)

    def deliver(self, actor: int, steps: int) -> None:
        self.release(actor)
        self.steps += steps

    @property
    def room(self) -> float:
        """Steps that could be granted now, which lets segments be longer than usual."""
        return 0

    def learned(self, updates: int) -> None:
        """The weights that these updates made have been published."""
        return

    def put_off_updates(self, steps: int) -> None:
        """Let no update fall due until this many more steps have been played."""
        return

    def state_dict(self) -> State:
        return {"env_steps": self.steps}

    def load_state_dict(self, state: State, updates: int) -> None:
        self.steps, self.updates = state["env_steps"], updates

    @property
    @abstractmethod
    def updates_due(self) -> int: ...

    @abstractmethod
    def _must_wait(self, actor: int) -> bool: ...


class RateLimiter(Limiter):
    """Holds updates per env step to a set ratio."""

    def __init__(
        self, steps_per_update: float, warmup: int, lead: int, budget: int | None, early_updates: int = 0
    ) -> None:
        super().__init__(budget)
        self._ratio = UpdateRatio(steps_per_update, early_updates)
        self._origin: float = warmup  # the step count from which updates fall due
        self._lead = max(lead, steps_per_update)  # how far actors may run ahead of the learner

    @property
    def updates_due(self) -> int:
        return max(0, int(self._ratio.updates(self.steps - self._origin) + 1e-9) - self.updates)

    def put_off_updates(self, steps: int) -> None:
        self._origin = max(self._origin, self.steps + steps - self._ratio.steps(self.updates))

    def state_dict(self) -> State:
        return {**super().state_dict(), "origin": self._origin, **self._ratio._asdict()}

    def load_state_dict(self, state: State, updates: int) -> None:
        """A new ratio holds from here on, not for the steps already played."""
        super().load_state_dict(state, updates)
        if updates:
            before = UpdateRatio(state["steps_per_update"], state.get("early_updates", 0))
            self._origin = state["origin"] + (before.steps(updates) - self._ratio.steps(updates))

    @property
    def room(self) -> float:
        return self._origin + self._ratio.steps(self.updates) + self._lead - self.granted

    def _must_wait(self, actor: int) -> bool:
        return self.room <= 0


class QueueLimiter(Limiter):
    """Each segment is learned from once, and an actor may have `depth` that are not yet.

    With a depth of one, and as many segments to an update as there are actors, play is synchronous.
    """

    def __init__(self, segments_per_update: int, depth: int, budget: int | None) -> None:
        super().__init__(budget)
        self._segments_per_update, self._depth = segments_per_update, depth
        self._senders: deque[int] = deque()  # of the segments not yet learned from
        self._waiting: Counter[int] = Counter()
        self._learned = 0

    def deliver(self, actor: int, steps: int) -> None:
        super().deliver(actor, steps)
        self._senders.append(actor)
        self._waiting[actor] += 1

    def learned(self, updates: int) -> None:
        self._learned += updates
        for _ in range(updates * self._segments_per_update):
            self._waiting[self._senders.popleft()] -= 1

    def load_state_dict(self, state: State, updates: int) -> None:
        super().load_state_dict(state, updates)
        self._learned = updates

    @property
    def updates_due(self) -> int:
        return len(self._senders) // self._segments_per_update - (self.updates - self._learned)

    def _must_wait(self, actor: int) -> bool:
        return self._waiting[actor] >= self._depth
