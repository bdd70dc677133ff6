"""Starts actors, notices when they die or hang, and decides when starting them again is hopeless."""

import contextlib
import dataclasses
import inspect
import itertools
import re
import time
from collections import defaultdict
from typing import Any

import ray

from muzero.errors import InputError, RunError
from muzero.runtime.ray.placement import Placement, Seat
from muzero.runtime.resolve import Setup
from muzero.usercode.shipping import pack_user_code

_START_SECONDS = 180  # for imports, compiling, and a node's copy of the code
_SECONDS_FOR_AN_ACTOR = 3  # more, since all may be starting on the same few cores
_HEALTHY_SECONDS = 30  # an actor that works for this long is not in a crash loop
_RAISES_IN_A_ROW = 3  # an exception is likelier than a kill to come again


class ActorError(RunError):
    def __init__(self, member: Member, cause: str, raised: bool = False) -> None:
        super().__init__(f"{member.name.capitalize()} failed: {cause.rstrip('.')}.")
        self.member, self.raised = member, raised


@dataclasses.dataclass(eq=False)
class Member:
    """One life of one actor."""

    name: str
    actor: Any
    patience: float  # how long it may be silent
    ready_at: float | None = None
    heard_at: float = 0.0
    longest_answer: float = 0.0
    pulses: int = 0  # signs of life from within its turns
    pulse_at: float = 0.0


@dataclasses.dataclass(eq=False)
class Call:
    member: Member
    reference: Any
    made_at: float = dataclasses.field(default_factory=time.monotonic)

    @property
    def silent_since(self) -> float:
        return max(self.made_at, self.member.pulse_at)


class Team:
    def __init__(self, setup: Setup, placement: Placement) -> None:
        self.setup, self.placement = setup, placement
        self._settings = setup.config.cluster
        self._code = pack_user_code(setup.config.env.id, *itertools.chain(*setup.config.plug_ins.values()))
        try:  # apart from the code, since users' classes can be read only once that is in place
            self._pickled = ray.cloudpickle.dumps(setup)
        except Exception as error:
            # Pickling evaluates annotations, whose names may have been imported only for a type checker.
            advice = "Quote the annotation" if isinstance(error, NameError) else "Try num_actors=0"
            raise InputError(f"The env's factory cannot be sent to actors: {error}. {advice}.") from error
        self._failures: dict[str, list[bool]] = defaultdict(list)  # in a row, and whether each was raised
        self._hangs: dict[str, int] = defaultdict(int)

    def hire(
        self, name: str, kind: type, *arguments: Any, seat: Seat | None = None, stateful: bool = False
    ) -> Member:
        seat = seat or Seat()
        options = self.placement.options(name, seat, stateful) | {"enable_task_events": False}
        if inspect.iscoroutinefunction(getattr(kind, "trade_play", None)):  # every actor may be waiting in it
            options["max_concurrency"] = self.setup.config.num_actors + 1000
        init = seat.device, self._code, self._pickled
        actor: Any = ray.remote(kind).options(**options).remote(init, *arguments)
        # An env that is merely slow gets ever more time.
        return Member(name, actor, self._settings.hang_seconds * 2 ** self._hangs[name])

    def result(self, call: Call, seconds: float = float("inf")) -> Any:
        """Raises TimeoutError after `seconds`, and ActorError if the actor has died, raised or hung."""
        member, allowed = call.member, self._time_allowed(call.member)
        left = call.silent_since + allowed - time.monotonic()
        try:
            result = ray.get(call.reference, timeout=max(min(seconds, left), 0.001))
        except ray.exceptions.GetTimeoutError:
            if seconds < left:
                raise TimeoutError from None
            self._hangs[member.name] += 1
            if member.ready_at is None:
                raise ActorError(member, f"it had not started after {allowed:.0f} seconds") from None
            raise ActorError(
                member, f"it was silent for {allowed:.0f} seconds (cluster.hang_seconds)"
            ) from None
        except ray.exceptions.RayError as error:
            raise ActorError(member, *_cause_of(error)) from error
        member.heard_at = time.monotonic()
        if member.ready_at is None:
            member.ready_at = member.heard_at
        elif call.made_at > member.ready_at:
            member.longest_answer = max(member.longest_answer, member.heard_at - call.silent_since)
        return result

    def hear(self, member: Member, pulses: int) -> None:
        if pulses != member.pulses:
            member.pulses, member.pulse_at = pulses, time.monotonic()

    def is_overdue(self, call: Call) -> bool:
        return time.monotonic() > call.silent_since + self._time_allowed(call.member)

    def dismiss(self, member: Member) -> None:
        with contextlib.suppress(ray.exceptions.RayError):
            ray.kill(member.actor)

    def count_failure(self, error: ActorError) -> None:
        """Raises RunError if the actor is in a crash loop."""
        member = error.member
        failures = self._failures[member.name]
        if member.ready_at and member.heard_at - member.ready_at > _HEALTHY_SECONDS:
            failures.clear()
            self._hangs.pop(member.name, None)
        failures.append(error.raised)
        if len(failures) > self._settings.max_restarts or sum(failures) >= _RAISES_IN_A_ROW:
            times = f" It has failed {len(failures)} times in a row." if len(failures) > 1 else ""
            raise RunError(f"{error}{times}") from error

    def _time_allowed(self, member: Member) -> float:
        if member.ready_at is None:
            crowd = _SECONDS_FOR_AN_ACTOR * self.setup.config.num_actors
            return max(_START_SECONDS + crowd, member.patience) + self.placement.gpus.wait_seconds
        return max(member.patience, 10 * member.longest_answer)


def _cause_of(error: ray.exceptions.RayError) -> tuple[str, bool]:
    """In a line, and whether the actor's own code raised it."""
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = error.cause
        if isinstance(cause, RunError | InputError):
            return str(cause), True
        return f"{type(cause).__name__}: {cause}", not isinstance(cause, ray.exceptions.RayError)
    last_line = str(error).strip().splitlines()[-1]
    if getattr(error, "actor_init_failed", False):
        return last_line, True
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "Ray ended it because its node ran out of memory", False
    return "its node was lost" if re.search(
        r"its node|node (has |was )?(died|terminated)", str(error)
    ) else "its process died", False
