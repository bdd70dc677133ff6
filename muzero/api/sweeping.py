"""A grid of runs, each in a process of its own."""

import contextlib
import itertools
import json
import math
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from muzero.api.reporting import read_run, write_report
from muzero.api.saved import PathLike
from muzero.api.training import asked_for, new_setup
from muzero.config.layers import Layer, as_layer, make_layer, merged, stack, to_toml
from muzero.errors import InputError, explained, import_extra
from muzero.monitoring.console import print_table
from muzero.monitoring.text import describe_best
from muzero.report import tables
from muzero.runs import run_dir as dirs
from muzero.runtime import machine
from muzero.runtime.resolve import Setup
from muzero.runtime.signals import caught_signals
from muzero.runtime.sizes import memory_needs

MAX_RUNS = 1000
_PROCESS_BYTES = 600 << 20  # torch and the rest, before the run's own data
_BUDGETS = ("max_env_steps", "max_minutes")
_POLL_SECONDS = 0.2


class Trial(NamedTuple):
    point: str  # in the grid
    label: str | None  # the user's own, for that
    path: Path
    setup: Setup
    asked: set[str]  # the settings that are not defaults


class Outcome(NamedTuple):
    rows: list[dict[str, Any]]  # a point each, the best first
    failed: int
    signal: int | None


def sweep(
    grid: Mapping[str, Sequence[Any]],
    out: PathLike,
    seeds: Sequence[int] = (0,),
    parallel: int | None = None,
    config: PathLike | None = None,
    trust: bool = False,
    labels: Sequence[str] | None = None,
    callback: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> Outcome:
    """Train each combination of the grid's values with each seed. The same call again goes on.

    `labels` name the combinations in order, the last setting's changing fastest. `callback` gets each line of
    each run's metrics.jsonl, with its `run`, `settings` and `seed`.
    """
    import_extra("matplotlib", "report")
    folder = dirs.locate(out, writing=True)
    if not isinstance(folder, Path) or (parallel is not None and parallel < 1):
        raise InputError("A sweep needs a local folder, and a `parallel` of 1 or more.")
    trials = _plan(grid, seeds, asked_for(settings, config), folder, trust, labels)
    waiting = [trial for trial in trials if not _is_done(trial)]
    with explained(folder, "use", InputError):
        folder.mkdir(parents=True, exist_ok=True)
    parallel = parallel or _room_for(trials)
    print(
        f"{len(trials)} runs, of which {len(waiting)} are to do, {parallel} at a time, in {folder}",
        flush=True,
    )
    failed, signal = _run_all(waiting, parallel, callback)
    if signal:
        print("Interrupted. The same command goes on from here.")
        return Outcome([], len(failed), signal)
    rows = _ranked([trial for trial in trials if trial.path not in failed])
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
        (folder / "ranking.json").write_text(json.dumps(rows, indent=1))
        (folder / "ranking.csv").write_text(
            tables.as_csv(rows), encoding="utf-8", errors="replace", newline=""
        )
        started = {trial.path: trial.label or "" for trial in trials if dirs.holds_run(trial.path)}
        print(f"Wrote {write_report(*started, out=folder, labels=list(started.values()))}")
    return Outcome(rows, len(failed), None)


def _plan(
    grid: Mapping[str, Sequence[Any]],
    seeds: Sequence[int],
    asked: list[Layer],
    folder: Path,
    trust: bool,
    labels: Sequence[str] | None,
) -> list[Trial]:
    if "seed" in grid or any("seed" in layer.values for layer in asked[-1:]):
        raise InputError("Give a sweep's seeds with --seeds.")
    if not 0 < (count := math.prod(map(len, grid.values())) * len(seeds)) <= MAX_RUNS:
        raise InputError(f"The grid has {count:,} runs. A sweep takes from 1 to {MAX_RUNS:,}.")
    if labels is not None and (isinstance(labels, str) or len(labels) != count // len(seeds)):
        raise InputError(
            f"The grid has {count // len(seeds)} combinations, so needs a list of as many labels."
        )
    trials = {}
    for values, label in itertools.zip_longest(itertools.product(*grid.values()), labels or ()):
        point = " ".join(f"{key}={value}" for key, value in zip(grid, values)) or "defaults"
        layers = [Layer({"num_actors": 0}), *asked, make_layer(dict(zip(grid, values)), "the grid")]
        setup, keys = new_setup(layers, trust), set(merged(*layers))
        if setup.config.env.id.startswith("factory:"):
            raise InputError("A sweep's runs are other processes, so its env needs a name to import it by.")
        if any(each.startswith("factory:") for each in setup.config.evaluation.opponents):
            raise InputError("A sweep's runs are other processes, so a bot needs a name to import it by.")
        name = (
            f"{dirs.as_file_name(point)}-{zlib.crc32(point.encode(errors='replace')):08x}"  # 0.1 is not 0-1
        )
        for seed in seeds:
            config, path = stack(as_layer(setup.config), Layer({"seed": seed})), folder / f"{name}-seed{seed}"
            trials[path] = Trial(point, label, path, setup._replace(config=config), keys)
    return list(trials.values())


def _is_done(trial: Trial) -> bool:
    if not dirs.holds_run(trial.path):
        return False
    run = read_run(str(trial.path))
    wanted, had = as_layer(trial.setup.config).values, as_layer(run.config).values
    # A run keeps the defaults that it began with.
    record = _beside(trial.path, "asked")
    asked = {*_BUDGETS, *trial.asked, *(record.read_text().split() if record.exists() else ())}
    changed = [key for key in wanted if wanted[key] != had[key] and key in asked]
    for key in set(changed) - set(_BUDGETS):
        raise InputError(f"{trial.path} has {key} {had[key]!r}, not {wanted[key]!r}. Choose another --out.")
    status, has_true_score = run.summary.get("status"), "best_interval" in run.summary
    return status == "solved" or (status == "finished" and has_true_score and not changed)


def _room_for(trials: list[Trial]) -> int:
    configs = [(trial.setup.config, trial.setup.spec) for trial in trials]
    cores = max(config.learner_threads + config.num_actors for config, _ in configs)
    memory = _PROCESS_BYTES + max(
        sum(memory_needs(config, spec, config.num_actors).values()) for config, spec in configs
    )
    available = min(psutil.virtual_memory().available, machine.memory())
    return max(1, min(machine.cores() // cores, available // memory))


class _Relay:
    """A run's lines of metrics, which it copies to a file. Its own are cut back as it resumes."""

    def __init__(self, trial: Trial) -> None:
        self._path, self._position = _beside(trial.path, "jsonl"), 0
        self._about = {"run": str(trial.path), "settings": trial.point, "seed": trial.setup.config.seed}
        self._path.write_bytes(b"")

    def hand_on(self, callback: Callable[[dict[str, Any]], object]) -> None:
        with self._path.open("rb") as file:
            file.seek(self._position)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._position += len(line) + 1
            callback(self._about | json.loads(line))


def _run_all(
    waiting: list[Trial], parallel: int, callback: Callable[[dict[str, Any]], object] | None
) -> tuple[list[Path], int | None]:
    """Return the runs that failed, and any signal that stopped the rest."""
    running: dict[Path, subprocess.Popen[bytes]] = {}
    failed, relays = [], dict[Path, _Relay]()
    with caught_signals() as signals, contextlib.ExitStack() as cleanup:
        while (waiting or running) and not signals:
            if waiting and len(running) < parallel:
                trial = waiting.pop(0)
                relays[trial.path] = _Relay(trial)
                running[trial.path] = cleanup.enter_context(_start(trial))
                cleanup.callback(running[trial.path].terminate)  # on which a run saves
                continue
            time.sleep(_POLL_SECONDS)
            ended = [path for path, process in running.items() if process.poll() is not None and not signals]
            if callback:
                for path in running:
                    relays[path].hand_on(callback)
            for path in ended:
                last_words = _beside(path, "log").read_text(errors="replace").strip().splitlines()[-1:]
                if running.pop(path).returncode:
                    failed.append(path)
                    print(f"{path.name} failed: {''.join(last_words)}", flush=True)
                else:
                    summary = read_run(str(path)).summary
                    print(
                        f"{path.name}: {summary['status']}, best return {describe_best(summary)}",
                        flush=True,
                    )
    return failed, signals[0] if signals else None


def _start(trial: Trial) -> subprocess.Popen[bytes]:
    settings = _beside(trial.path, "toml")
    config = trial.setup.config
    if dirs.holds_run(trial.path):
        # The child takes these for the user's own words, so no code may come from the saved run.
        code = (
            "env.id",
            "env.kwargs",
            "model.torso",
            "model.dynamics",
            "learner.extra_losses",
            "self_play.reward_bonus",
        )
        named = {key: as_layer(config).values[key] for key in code}
        budgets = Layer({key: getattr(config, key) for key in _BUDGETS})
        config = stack(as_layer(read_run(str(trial.path)).config), budgets, Layer(named))
    else:
        _beside(trial.path, "asked").write_text("\n".join(sorted(trial.asked)))
    settings.write_text(to_toml(config), encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "muzero.cli.tethered",
        str(_beside(trial.path, "jsonl")),
        f"--config={settings}",
        f"--run-dir={trial.path}",
        "--resume",
    ]
    with _beside(trial.path, "log").open("ab") as log:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)


def _beside(path: Path, kind: str) -> Path:
    (folder := path.parent / "launches").mkdir(exist_ok=True)
    return folder / f"{path.name}.{kind}"


def _ranked(trials: list[Trial]) -> list[dict[str, Any]]:
    """By the share of seeds solved; then by env steps where all were, and by return elsewhere."""
    rows = []
    for (point, label), group in itertools.groupby(trials, lambda trial: (trial.point, trial.label)):
        whole = [read_run(str(trial.path)) for trial in group]
        runs = [run.summary for run in whole]
        rows.append(
            {
                **({"label": label} if label else {}),
                "settings": point,
                "runs": len(runs),
                "solved": sum(run["status"] == "solved" for run in runs),
                **tables.across_seeds(whole),
                "cut": sum(
                    score.get("cut", 0) for run in runs for score in (run["best_scores"] or {}).values()
                ),
                "env_steps": round(statistics.median(run["env_steps"] for run in runs)),
                "seconds": round(statistics.median(run["wall_seconds"] for run in runs)),
            }
        )

    def rank(row: dict[str, Any]) -> tuple[float, float]:
        share, score = row["solved"] / row["runs"], row["mean_return"]
        return -share, row["env_steps"] if share == 1 else math.inf if score is None else -score

    return [{"rank": place, **row} for place, row in enumerate(sorted(rows, key=rank), 1)]
