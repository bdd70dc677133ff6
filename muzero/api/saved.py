"""Finding a run's weights."""

import logging
import os
from collections.abc import Callable
from typing import Any

from muzero.config import Config
from muzero.config.layers import Layer, read_layer, stack
from muzero.errors import InputError
from muzero.records import EnvSpec, State, Weights
from muzero.runs.checkpoints import Checkpoints, DamagedError, Saved
from muzero.runs.files import Location
from muzero.runs.run_dir import CONFIG, locate, require_run
from muzero.runs.trust import named_code, require_trust, sign
from muzero.runtime.resolve import env_id_of, for_acting
from muzero.usercode.importing import FACTORY, factories, reference_to

PathLike = str | os.PathLike[str]
Factory = Callable[..., Any]
_log = logging.getLogger(__name__)


def open_checkpoint(run_dir: PathLike, checkpoint: str | int = "best") -> Saved:
    """`best`, `latest`, or a kept training step. With no best weights it gives the latest, and says why."""
    path, checkpoint = locate(run_dir), str(checkpoint).lower()
    require_run(path)
    checkpoints = Checkpoints(path)
    if checkpoint in ("best", "latest"):
        reason = f"{path} has no checkpoints/best.json: it has not been evaluated yet, or that file is lost."
        try:
            if checkpoint == "best" and (best := checkpoints.best()):
                return best
        except DamagedError as error:
            reason = str(error)
        if not (saved := checkpoints.latest(with_replay=False)):
            raise InputError(f"{path} has no checkpoint yet.")
        if checkpoint == "best" and saved.config.env.id:  # with no env, no weights are chosen
            _log.warning(
                "%s Using its latest weights, of update %d.", reason, weights_of(saved).training_step
            )
        return saved
    kept = list(map(str, checkpoints.history()))
    if checkpoint not in kept:
        raise InputError(
            f"{path} has no checkpoint '{checkpoint}'. It has: {', '.join(['best', 'latest', *kept])}."
        )
    return checkpoints.at(int(checkpoint))


def written_settings(path: Location, must_be_readable: bool = False) -> Layer:
    """config.toml, which the user may have edited. Every checkpoint has the settings too."""
    try:
        return read_layer(path / CONFIG) if (path / CONFIG).exists() else Layer({})
    except InputError as error:
        if must_be_readable:
            raise InputError(f"{error} Correct it, or delete it to use the checkpoint's settings.") from None
        _log.warning("%s Using the checkpoint's settings.", error)
        return Layer({})


def settings_of(path: Location) -> Config:
    """As of the run's latest launch."""
    try:
        return open_checkpoint(str(path), "latest").config
    except InputError:  # it has none yet, or none that is whole
        return stack(read_layer(path / CONFIG))


def settings_to_act(saved: Saved, changes: dict[str, Any], env: str | Factory | None, trust: bool) -> Config:
    """Raises InputError if they name code that this user has not allowed."""
    path = saved.path.parent.parent
    if env:
        changes = changes | {
            "env.id": name_for(env, saved.config.env.id) if callable(env) else env_id_of(env)
        }
    config = for_acting(saved.config, written_settings(path), changes)
    require_trust(
        path,
        config,
        trust,
        named_again={*changes, "learner.extra_losses", "self_play.reward_bonus", "evaluation.opponents"},
    )  # acting runs none of those
    return config


def trust_run(run_dir: PathLike) -> list[str]:
    """Sign a run as this user's own, and return the code that it may now run."""
    saved = open_checkpoint(run_dir, "latest")
    config = settings_to_act(saved, {}, None, trust=True)
    sign(saved.path.parent.parent, config)
    return [reference for _, reference in named_code(config)]


def weights_of(saved: Saved) -> Weights:
    state = saved.state
    step = state["evaluation"]["training_step"] if "evaluation" in state else state["learner"]["step"]
    return Weights(step, state["learner"]["model"])


def require_fit(config: Config, spec: EnvSpec, state: State, source: object) -> None:
    """Raises InputError unless the learner's saved `state` fits the model, whose code may have changed."""
    from muzero.agents.models import blank_model
    from muzero.agents.muzero.extra_losses import ExtraLosses
    from muzero.networks.encoders import arrays_of, learned

    model, saved = blank_model(config, spec), learned(state["model"])
    needed = learned(model.arrays())
    if heads := state.get("extra_losses"):  # losses may come and go
        now = arrays_of(ExtraLosses(config.learner.extra_losses, model.latent_shape))
        saved, needed = (
            saved | {name: heads[name] for name in now.keys() & heads},
            needed | {name: now[name] for name in now.keys() & heads},
        )
    for name in [*needed, *saved]:
        has, needs = (list(each[name].shape) if name in each else "none" for each in (saved, needed))
        if has != needs:
            raise InputError(
                f"The weights of {source} do not fit: for {name} it has {has}, and this model {needs}."
            )


def name_for(factory: Factory, known_as: str = "") -> str:
    """The env's id. A saved run's factory has no lasting name, so the new one takes on the old one's."""
    if not known_as.startswith(FACTORY):
        return reference_to(factory)
    factories[known_as] = factory
    return known_as
