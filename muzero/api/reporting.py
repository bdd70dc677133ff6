"""One self-contained page about some runs."""

import contextlib
import itertools
import json
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from muzero.api.saved import Factory, PathLike, open_checkpoint, settings_of
from muzero.errors import InputError, RunError, explained, import_extra
from muzero.report.diagnostics import diagnose
from muzero.report.runs import Run, grouped, parse_lines
from muzero.runs.files import files_in, read, write_atomically
from muzero.runs.run_dir import METRICS, SUMMARY, locate, require_run

NAME = "report.html"
_MOST_PLAYED = 4
_log = logging.getLogger(__name__)


def write_report(
    *run_dirs: PathLike,
    out: PathLike | None = None,
    move: int = 1,
    env: str | Factory | None = None,
    trust: bool = False,
    labels: Sequence[str] | None = None,
) -> Path:
    """Write the page, by default in a lone run's own folder, and for several in the current one.

    `move` is the one of the recorded episode, from 1, whose search tree is shown. `labels` has one for each
    run, and runs with the same label share a line. Tables and figures also go into a folder beside the page.
    """
    if not run_dirs or move < 1:
        raise InputError("A report needs a run, and a move of 1 or more.")
    if labels is not None and (isinstance(labels, str) or len(labels) != len(run_dirs)):
        raise InputError(f"A report of {len(run_dirs)} runs needs a list of as many labels, not {labels!r}.")
    import_extra("matplotlib", "report")
    from muzero.api.run_agent import load_run
    from muzero.report import page, plots
    from muzero.report.episode_report import episode_report

    named = dict(itertools.zip_longest(map(str, run_dirs), map(str, labels or ())))
    runs, home = [read_run(name)._replace(label=label) for name, label in named.items()], locate(run_dirs[0])
    path = Path(out).expanduser() if out else home if len(runs) == 1 and isinstance(home, Path) else Path()
    path = path / NAME if path.is_dir() or str(out).endswith("/") else path
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}.")

    def episode_reports() -> Iterator[page.Markup]:
        for run in _best_of_each_group(runs)[:_MOST_PLAYED]:
            try:
                yield from episode_report(
                    run.name, load_run(run.name, temperature=0, env=env, trust=trust), move
                )
            except (InputError, RunError) as error:  # the curves are still worth having
                _log.warning("The report has no episode of %s. %s", run.name, error)
                yield page.tag("p", f"{run.name} could not be played. {error}")

    findings = [(run.name, text) for run in runs for text in _findings(run)]
    with plots.styled():
        text, files = page.render(runs, findings, episode_reports())
    write_atomically(path, text.encode(errors="replace"))
    folder = path.with_name(f"{path.stem}-files")
    with explained(folder, "write to"):
        folder.mkdir(exist_ok=True)
        # A figure of an earlier report would pass for this one's.
        for stale in files_in(folder, page.FILE_NAMES):
            stale.unlink()
    for name, content in files.items():
        write_atomically(folder / name, content.encode(errors="replace"))
    return path


def read_run(name: str) -> Run:
    path, summary, lines = locate(name), {}, []
    require_run(path)
    with explained(path / SUMMARY, "read", InputError), contextlib.suppress(FileNotFoundError):
        try:
            summary = dict(json.loads(read(path / SUMMARY)))
        except ValueError, TypeError:
            _log.warning("%s is damaged, so the run's status and best return are unknown.", path / SUMMARY)
    with explained(path / METRICS, "read", InputError), contextlib.suppress(FileNotFoundError):
        lines = parse_lines(read(path / METRICS))
    return Run(name, settings_of(path), summary, lines)


def _findings(run: Run) -> list[str]:
    try:
        saved = open_checkpoint(run.name, "latest")
    except InputError:  # it has no checkpoint yet
        return diagnose(run, None)
    return diagnose(run, saved.spec, saved)


def _best_of_each_group(runs: Sequence[Run]) -> list[Run]:
    def score(run: Run) -> float:
        return -math.inf if (best := run.summary.get("best_return")) is None else best

    return sorted((max(group, key=score) for group in grouped(runs).values()), key=score, reverse=True)
