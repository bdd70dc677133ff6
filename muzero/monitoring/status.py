"""How a run stands: how far it has come, how long it has left, and how its score has moved."""

from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from muzero.config import Config
from muzero.monitoring.text import clock, number
from muzero.ops.intervals import mean_of_scores
from muzero.ops.robust_range import without_early_outliers
from muzero.records import Best, Counters

WIDTH = 80
_PACE_SECONDS = 60  # of the latest steps, from which the time left follows
_TREND_POINTS = 16
_LEVELS, _ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-~=+*#"
_SHOWN = {
    "Elo": "evaluation/elo",
    "self-play return": "self_play/return",
    "evaluation": "evaluation/mean_return",
    "loss": "learner/loss",
    "steps/s": "self_play/steps_per_second",
    "updates/s": "learner/updates_per_second",
}


class Moment(NamedTuple):
    counters: Counters
    seconds: float
    metrics: dict[str, float]  # the latest of each
    env_errors: int
    best: Best | None


class Status:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._marks: deque[tuple[float, int]] = deque()  # seconds, and the steps by then
        self.scores: list[float] = []  # of each evaluation

    def as_line(self, now: Moment) -> str:
        cells = self._counts(now) + self._metrics(now, list(_SHOWN)) + self._time_left(now)
        return f"{clock(now.seconds)} {', '.join(cells)}"

    def as_panel(self, now: Moment, is_ascii: bool) -> Any:
        """Its lines are at most WIDTH long."""
        config, top = self._config, Table.grid(padding=(0, 1))
        steps, seconds = config.step_budget, config.max_minutes and 60 * config.max_minutes
        done = min(
            max(now.counters.steps / steps if steps else 0, now.seconds / seconds if seconds else 0), 1
        )
        bar = ProgressBar(1 if steps or seconds else None, done, width=36)
        words = [f"{done:.0%}"] * bool(steps or seconds) + [clock(now.seconds), *self._time_left(now)]
        top.add_row(bar, Text(", ".join(words), no_wrap=True))
        lines = [
            ", ".join(self._counts(now) + self._metrics(now, ["steps/s"])),
            ", ".join(self._metrics(now, ["self-play return", "evaluation", "loss"])),
            "  ".join(filter(None, [_best(now.best), trend(self.scores, is_ascii)])),
        ]
        return Group(top, *(Text(line[:WIDTH], no_wrap=True) for line in lines if line))

    def _counts(self, now: Moment) -> list[str]:
        counts = {"steps": now.counters.env_steps} if not self._config.offline else {}
        counts |= {"logged steps": now.counters.logged_steps} if self._config.dataset else {}
        counts |= {"updates": now.counters.training_steps} | (
            {"env errors": now.env_errors} if now.env_errors else {}
        )
        return [f"{label} {count:,}" for label, count in counts.items()]

    def _metrics(self, now: Moment, labels: list[str]) -> list[str]:
        return [
            f"{label} {number(now.metrics[_SHOWN[label]])}"
            for label in labels
            if _SHOWN[label] in now.metrics
        ]

    def _time_left(self, now: Moment) -> list[str]:
        config, marks, steps = self._config, self._marks, now.counters.steps
        if not steps or (marks and steps < marks[-1][1]):  # it is starting, or has gone back to a checkpoint
            marks.clear()
        if steps and not (marks and steps == marks[-1][1]):
            marks.append((now.seconds, steps))
        while len(marks) > 2 and marks[1][0] < now.seconds - _PACE_SECONDS:
            marks.popleft()
        limits = [60 * config.max_minutes - now.seconds] if config.max_minutes else []
        if config.step_budget and len(marks) > 1:
            limits.append((config.step_budget - steps) * (now.seconds - marks[0][0]) / (steps - marks[0][1]))
        at_most = "at most " * (config.target_return is not None)
        return [f"{at_most}{clock(max(min(limits), 0))} left"] if limits else []


def trend(scores: Sequence[float], is_ascii: bool = False) -> str:
    """A character for each of some evaluations, spread over them all."""
    if len(scores) < 2:
        return ""
    count, levels = min(len(scores), _TREND_POINTS), _ASCII_LEVELS if is_ascii else _LEVELS
    shown = [scores[round(place * (len(scores) - 1) / (count - 1))] for place in range(count)]
    low, high = without_early_outliers([shown])
    shares = (min(max((score - low) / (high - low or 1), 0), 1) for score in shown)
    return "trend " + "".join(levels[round(share * (len(levels) - 1))] for share in shares)


def _best(best: Best | None) -> str:
    if best and best.rating:
        return "best Elo {:z,.0f} (95%: {:z,.0f} to {:z,.0f})".format(*best.rating)
    if not (best and best.scores):
        return ""
    mean, interval = mean_of_scores(best.scores.values())
    return f"best {number(mean)}" + (" (95%: {} to {})".format(*map(number, interval)) if interval else "")
