"""Each command, from its parsed options. One that returns nothing has succeeded."""

import json
import statistics
from collections.abc import Callable
from typing import Any

from muzero.config import layers
from muzero.errors import InputError

Options = dict[str, Any]
_CHECK_STEPS = 2000


def train(options: Options, started: float, callback: Callable[[dict[str, float]], object] | None) -> int:
    from muzero.api.training import start

    places = {name: options.pop(name) for name in ("run_dir", "resume", "config", "address", "trust")}
    summary = start(_settings(options), started, **places, callback=callback)
    return 128 + summary.signal if summary.signal else 0


def sweep(options: Options) -> int:
    from muzero.api import sweeping

    grid: dict[str, list[str]] = {}
    for key, *values in options.pop("grid"):
        key, equals, listed = key.partition("=")
        grid.setdefault(key.replace("-", "_"), []).extend([*listed.split(","), *values] if equals else values)
    own = {name: options.pop(name) for name in ("out", "seeds", "parallel", "config", "trust", "labels")}
    outcome = sweeping.sweep(grid, **own, **_settings(options))
    return 128 + outcome.signal if outcome.signal else int(bool(outcome.failed))


def evaluate(options: Options) -> None:
    from muzero.api import evaluation
    from muzero.api.exploitability import exploitability
    from muzero.monitoring.text import describe

    run_dir, opponent, counts = (
        options["run_dir"],
        options["opponent"],
        (options["episodes"], options["seed"]),
    )
    checkpoints = options["checkpoint"] or ["all" if options["elo"] else "best"]
    others = (
        _values(options, "simulations", int),
        _values(options, "temperature", float),
        _values(options, "mode", str.lower),
    )
    opening = evaluation.Opening(options["env"], options["trust"])
    ways = evaluation.ways_to_play(run_dir, checkpoints, *others)
    is_one_score = len(ways) == 1 and not (
        options["elo"] or options["exploitability"] or "all" in checkpoints
    )
    if options["record"] and not is_one_score:
        raise InputError("--record takes one way to play, and no --elo or --exploitability.")
    if options["exploitability"]:
        if opponent or options["elo"] or options["mode"]:
            raise InputError("--exploitability takes no --opponent, --elo or --mode.")
        _print_rows(
            [
                way._asdict() | {"exploitability": exploitability(run_dir, *way[:3], opening.trust)}
                for way in ways
            ],
            options["json"],
        )
        return
    if is_one_score:
        score = evaluation.evaluate(
            run_dir,
            counts[0],
            counts[1],
            opponent,
            **ways[0]._asdict(),
            **opening._asdict(),
            record=options["record"],
        )
        print(
            json.dumps(_present(score.as_dict()))
            if options["json"]
            else describe(score, opponent or "random")
        )
        return
    rows = (
        evaluation.rate(run_dir, ways, counts[0], counts[1], opponent, opening)
        if options["elo"]
        else evaluation.compare(run_dir, ways, counts[0], counts[1], opponent, opening)
    )
    _print_rows(rows, options["json"])


def _print_rows(rows: list[Options], as_json: bool) -> None:
    from muzero.monitoring.console import print_table

    if as_json:
        print(json.dumps(list(map(_present, rows))))
        return
    for row in rows:
        row |= row.pop("baselines", None) or {}
        row |= {f"{name} cut": count for name, count in (row.pop("baselines_cut", None) or {}).items()}
    names = {name: None for row in rows for name in row}
    rows = [names | row for row in rows]
    columns = [name for name in names if any(row[name] is not None for row in rows)]
    columns = [name for name in columns if name not in ("cut", "errors") or any(row[name] for row in rows)]
    print_table(columns, [["" if row[name] is None else row[name] for name in columns] for row in rows])


def play(options: Options) -> None:
    from muzero.api import playing

    playing.play(**options)


def report(options: Options) -> None:
    from muzero.api import reporting

    print(f"Wrote {reporting.write_report(*options.pop('run_dirs'), **options)}")


def export(options: Options) -> None:
    from muzero.api import exporting

    print("Wrote", *exporting.export(**options), sep="\n  ")


def trust(options: Options) -> None:
    from muzero.api.saved import trust_run

    for run_dir in options["run_dirs"]:
        code = trust_run(run_dir)
        print(
            f"{run_dir} may now run {' and '.join(map(repr, code))}." if code else f"{run_dir} names no code."
        )


def presets(options: Options) -> None:
    width = max(map(len, layers.presets()))
    for name in layers.presets():
        about, expected = layers.preset_notes(name)
        print(f"{name:{width}}  {about}\n{'':{width}}  Expect: {expected}")
    print("Times are for two cores.")


def check_env(options: Options) -> None:
    from muzero.api.training import asked_for, new_setup
    from muzero.envs import check
    from muzero.monitoring.text import describe_inferred
    from muzero.runtime import machine
    from muzero.runtime.sizes import refuse_too_large

    file, trusted = options.pop("config"), options.pop("trust")
    config, spec, source = new_setup(asked_for(_settings(options), file), trusted)
    refuse_too_large(config, spec, machine.memory(), config.num_actors)
    found = check.check_env(source, _CHECK_STEPS)
    actions = (
        f"{len(spec.controls)} continuous" if spec.controls else list(spec.components) or spec.num_actions
    )
    print(f"{spec.name} passed {found.steps:,} steps of random play.")
    if found.errors:
        print(
            f"It failed {len(found.errors)} times, which training would outlast. The first: {found.errors[0]}"
        )
    arrays: dict[str, Any] = {f"'{part.name}' ": part for part in spec.parts} or {"": spec}
    observations = "; ".join(
        f"{name}{each.kind} {list(each.shape)}, {each.dtype}" for name, each in arrays.items()
    )
    print(f"Observations: {observations}. Actions: {actions}.")
    print(f"Players: {len(spec.agents) or spec.num_players}.")
    print(describe_inferred(source.inferred))
    episodes = [episode for episode in found.episodes if config.env.max_episode_steps or not episode.cut]
    if episodes:
        score, length = (
            statistics.fmean(getattr(each, name) for each in episodes) for name in ("score", "length")
        )
        print(f"Random play: mean return {score:.4g} and length {length:.4g} over {len(episodes)} episodes.")


def _settings(options: Options) -> Options:
    return {key: ",".join(value) if isinstance(value, list) else value for key, value in options.items()}


def _values(options: Options, name: str, kind: Callable[[str], Any]) -> list[Any]:
    try:
        return list(map(kind, options[name])) if options[name] else [None]
    except ValueError:
        raise InputError(
            f"--{name} takes numbers, with commas between, not '{','.join(options[name])}'."
        ) from None


def _present(row: Options) -> Options:
    return {name: value for name, value in row.items() if value is not None}
