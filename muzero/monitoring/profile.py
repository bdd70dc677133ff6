"""Where each role's time went, for --profile."""

import time
from collections import Counter, defaultdict

from muzero.config import Config
from muzero.records import Report

_ROLES = {"self_play": "self-play", "learner": "learner", "replay": "replay", "evaluation": "evaluator"}
_ADVICE = {
    "self_play": "More actors on more cores would help, or fewer search.simulations.",
    "learner": "More actors would not help; a GPU, a smaller model or fewer updates for each step would.",
    "replay": "More actors would not help; more replay.shards would, with cores for them.",
    "evaluation": "Raise evaluation.interval, or lower evaluation.episodes.",
}


class Profile:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._seconds: dict[str, dict[str, float]] = defaultdict(Counter)  # type: ignore[arg-type]
        self._first = self._last = 0.0

    def add(self, report: Report) -> None:
        parts = {name[5:]: sum(values) for name, values in report.samples.items() if name.startswith("time/")}
        for part, seconds in parts.items():
            self._seconds[report.role][part] += seconds
        if parts:
            self._last = time.monotonic()
            self._first = self._first or self._last - sum(parts.values())

    def describe(self) -> str:
        elapsed, actors, lines, busy = self._last - self._first, self._config.num_actors, [], {}
        for role in filter(self._seconds.__contains__, _ROLES):
            available = elapsed * {
                "self_play": self._config.self_play_workers,
                "replay": self._config.replay_shards,
            }.get(role, 1)
            shares = {part: seconds / available for part, seconds in self._seconds[role].items()}
            busy[role] = sum(shares.values())
            ranked = [*sorted(shares.items(), key=lambda item: -item[1]), ("waiting", max(1 - busy[role], 0))]
            lines.append(f"  {_ROLES[role]:10} " + ", ".join(f"{part} {share:.0%}" for part, share in ranked))
        # On Ray nothing waits for the evaluator.
        holding_up = [role for role in busy if not (actors and role == "evaluation")]
        if not holding_up:
            return "Nothing ran, so there is no profile."
        worst = max(holding_up, key=busy.__getitem__)
        part = max(self._seconds[worst], key=self._seconds[worst].__getitem__)
        lines.append(f"Bottleneck: {_ROLES[worst]}, whose largest part is {part}. {_ADVICE[worst]}")
        if actors and busy[worst] < 0.6:
            lines.append("It too waits much: for messages, for its turn, or for a core.")
        return "\n".join([f"Share of {elapsed:.1f} s of training, by role:", *lines])
