"""Finding a run's weights."""

import os
from collections.abc import Callable
from typing import Any

from muzero.errors import InputError
from muzero.ops.importing import FACTORY, factories, reference_to
from muzero.records import Weights
from muzero.runtime.checkpoints import Checkpoints, Saved
from muzero.runtime.run_dir import locate, require_run

PathLike = str | os.PathLike[str]
Factory = Callable[..., Any]


def open_checkpoint(run_dir: PathLike, checkpoint: str | int = "best") -> Saved:
    """`best`, `latest`, or a kept training step. Until a run has been evaluated, its best is its latest."""
    path = locate(run_dir)
    require_run(path)
    checkpoints = Checkpoints(path)
    if checkpoint in ("best", "latest"):
        saved = (checkpoint == "best" and checkpoints.best()) or checkpoints.latest(with_replay=False)
        if not saved:
            raise InputError(f"{path} has no checkpoint yet.")
        return saved
    kept = list(map(str, checkpoints.history()))
    if str(checkpoint) not in kept:
        raise InputError(
            f"{path} has no checkpoint '{checkpoint}'. It has: {', '.join(['best', 'latest', *kept])}."
        )
    return checkpoints.at(int(checkpoint))


def weights_of(saved: Saved) -> Weights:
    state = saved.state
    step = state["evaluation"]["training_step"] if "evaluation" in state else state["learner"]["step"]
    return Weights(step, state["learner"]["model"])


def name_for(factory: Factory, known_as: str = "") -> str:
    """The env's id. A saved run's factory has no lasting name, so the new one takes on the old one's."""
    if not known_as.startswith(FACTORY):
        return reference_to(factory)
    factories[known_as] = factory
    return known_as
