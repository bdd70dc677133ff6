"""Starting and resuming runs."""

import functools
import logging
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from muzero.api.saved import (
    Factory,
    PathLike,
    name_for,
    open_checkpoint,
    require_fit,
    settings_to_act,
    weights_of,
    written_settings,
)
from muzero.config import derived
from muzero.config.layers import Layer, as_layer, make_layer, merged, overlays, read_layer, stack
from muzero.envs.interface import Interface
from muzero.envs.source import canonical
from muzero.errors import InputError
from muzero.monitoring.metrics import Callback
from muzero.records import Summary, Weights
from muzero.runs import migrations
from muzero.runs import run_dir as dirs
from muzero.runs.checkpoints import Checkpoints, DamagedError, Saved
from muzero.runs.claiming import claim
from muzero.runs.files import Location
from muzero.runs.trust import require_trust
from muzero.runtime import resolve
from muzero.runtime.driver import Driver
from muzero.runtime.guest import process_as_found
from muzero.runtime.hosting import cluster_cores, hosted
from muzero.usercode.importing import reference_to

_OF_THE_MODEL = (
    *("algorithm", "model.", "learner.decoder_weight"),
    *("env.stacked_", "env.observation_range", "env.levels", "env.grayscale", "env.image_size"),
    *("env.observation_kind", "env.channels", "env.scaling", "env.max_one_hot", "env.parts", "env.max_pool"),
)
_OF_ONE_RUN = (
    *("seed", "max_", "tags", "num_", "profile", "debug", "record_gradients", "apply_gradients"),
    *("learner.horizon_growth", "dataset", "offline", "learner.conservatism"),
)
_log = logging.getLogger(__name__)


def train(
    env: str | Factory | dict[str, Any] | None = None,
    *,
    run_dir: PathLike | None = None,
    resume: PathLike | bool | None = None,
    config: PathLike | None = None,
    address: str | None = None,
    callback: Callback | None = None,
    trust: bool = False,
    **settings: Any,
) -> Summary:
    """Train until a budget is spent, the target is confirmed, or a signal arrives.

    `env` is a name, or a function that makes the env. `callback` gets each line of metrics.jsonl.
    `settings` are those of docs/settings.md: `seed=1`, `search={"simulations": 50}`.
    `trust` allows the code that a run from someone else names, for `resume` and `init_from`.
    Raises InputError before anything is started or written, and RunError if the run fails.
    """
    named = {**({"env": env} if env else {}), **settings}
    with process_as_found():
        return start(named, time.monotonic(), run_dir, resume, config, address, trust, callback)


def start(
    settings: dict[str, Any],
    started: float,
    run_dir: PathLike | None,
    resume: PathLike | bool | None,
    config: PathLike | None,
    address: str | None,
    trust: bool,
    callback: Callback | None = None,
) -> Summary:
    layers = asked_for(settings, config)
    go_on = functools.partial(
        _resume, layers=layers, address=address, trust=trust, started=started, callback=callback
    )
    path = dirs.locate(run_dir, writing=True) if run_dir else None
    if not isinstance(resume, bool | None):
        resumed = dirs.locate(resume, writing=True)
        if path and path.resolve() != resumed.resolve():
            raise InputError("--run-dir conflicts with --resume: a run goes on in its own directory.")
        return go_on(resumed)
    if resume and path and dirs.holds_run(path):
        return go_on(path)
    asked = merged(*layers)
    needs_no_cores = asked.get("num_actors") == 0 or (resume and not path)
    with cluster_cores("local" if needs_no_cores else address) as cores:
        setup, given = new_setup(layers, trust, cores), layers[-1].values.get("env.id")
        name = canonical(given) if isinstance(given, str) else setup.config.env.id
        name = name or Path(setup.config.dataset or "").stem
        if resume and not path:
            return go_on(dirs.newest_default_path(setup.config, name))
        path = path or dirs.default_path(setup.config, name, datetime.now(UTC))
        with claim(path, new=True) as run, hosted(setup, address, _first_weights(setup)) as make_runner:
            return Driver(setup, run, None, None, started, callback).run(make_runner)


def asked_for(settings: dict[str, Any], config: PathLike | None) -> list[Layer]:
    if not config:
        return [make_layer(settings)]
    path = Path(config).expanduser()
    return [
        read_layer(path if path.is_file() else overlays().get(str(config).lower(), path)),
        make_layer(settings),
    ]


def new_setup(layers: list[Layer], trust: bool = False, cores: int | None = None) -> resolve.Setup:
    asked = merged(*layers)
    if not asked.get("init_from"):
        return resolve.for_new_run(*_with_factory_named(layers), cores=cores)
    source, own_env = str(asked["init_from"]), "env.id" in asked
    config = settings_to_act(open_checkpoint(source), {}, None, trust=True)
    require_trust(
        dirs.locate(source),
        config,
        trust,
        named_again={
            *asked,
            *(config.plug_ins.keys() - {"model.torso", "model.dynamics"} if own_env else ()),
        },
    )
    inherited = {
        key: value
        for key, value in as_layer(config).values.items()
        if (key.startswith(_OF_THE_MODEL) if own_env else not key.startswith(_OF_ONE_RUN))
        and not (key in derived.SIZES and "model.size" in asked)
    }
    return resolve.for_new_run(Layer(inherited, source), *_with_factory_named(layers), cores=cores)


def _with_factory_named(layers: list[Layer], known_as: str = "") -> list[Layer]:
    factory, opponents = map(layers[-1].values.get, ["env.id", "evaluation.opponents"])
    named: dict[str, Any] = {"env.id": name_for(factory, known_as)} if callable(factory) else {}
    opponents = [opponents] if callable(opponents) else opponents
    if isinstance(opponents, list | tuple):
        named["evaluation.opponents"] = [reference_to(each) if callable(each) else each for each in opponents]
    return [*layers, Layer(named)]


def _first_weights(setup: resolve.Setup) -> Weights | None:
    if not (source := setup.config.init_from):
        return None
    saved = open_checkpoint(source)
    if (scale := saved.config.env.observation_range) != setup.config.env.observation_range:
        raise InputError(f"The weights of {source} need its env.observation_range, {scale}.")
    if saved.spec.interface and setup.spec.interface:
        learned, now = (Interface.from_json(each.spec.interface) for each in (saved, setup))
        if learned.is_from_dataset and not learned.has_actions_of(now):
            raise InputError(
                f"The weights of {source} learned the dataset's actions, {learned.action_space}, and not "
                f"{now.action_space}. Train them with --offline and --env."
            )
    weights = weights_of(saved)
    changes = []
    if saved.config.model != setup.config.model:
        from muzero.agents.growth import grown, obstacles

        require_fit(saved.config, saved.spec, {"model": weights.arrays}, source)
        weights = weights._replace(arrays=grown(weights.arrays, saved.config, setup.config, saved.spec))
        changes = obstacles(saved.config, setup.config)
    try:
        require_fit(setup.config, setup.spec, {"model": weights.arrays}, source)
    except InputError:
        if not changes:
            raise
        raise InputError(
            f"The weights of {source} do not fit: {'; '.join(changes)}. A model's sizes can only grow."
        ) from None
    return weights


def _resume(
    path: Location,
    layers: list[Layer],
    address: str | None,
    trust: bool,
    started: float,
    callback: Callback | None,
) -> Summary:
    dirs.require_run(path)
    with claim(path, new=False) as run:
        checkpoints, written = Checkpoints(path), written_settings(path, must_be_readable=True)
        if not (saved := checkpoints.latest()) and (dirs.has_played(path) or not written.values):
            raise InputError(f"{path} has lost its checkpoints, so it cannot be resumed.")
        if saved:
            migrations.written_to_current(saved.manifest.format, written.values)
        before = saved.config if saved else stack(written)  # killed before its first save
        layers = _with_factory_named(layers, before.env.id)
        config = resolve.resumed_settings(before, bool(saved), written, *layers)
        require_trust(path, config, trust, named_again=merged(*layers))
        setup = resolve.for_resume(config, saved.spec if saved else None)
        if saved and config.plug_ins:
            require_fit(setup.config, setup.spec, saved.state["learner"], path)
        with hosted(setup, address, None if saved else _first_weights(setup)) as make_runner:
            return Driver(setup, run, saved, _best(checkpoints), started, callback).run(make_runner)


def _best(checkpoints: Checkpoints) -> Saved | None:
    try:
        return checkpoints.best()
    except DamagedError as error:
        _log.warning("%s The next evaluation will replace it.", error)
        return None
