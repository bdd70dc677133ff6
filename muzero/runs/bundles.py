"""An exported agent in one file: its settings, its env's spaces, and its model as ONNX graphs."""

import dataclasses
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from muzero.config import Config
from muzero.config.layers import make_layer, stack, to_toml
from muzero.errors import InputError, explained
from muzero.records import LOGITS, EnvSpec, Graphs, Weights
from muzero.runs.files import pack, unpack, write_atomically

NAME = "agent.safetensors"
FORMAT = 1


class Bundle(NamedTuple):
    config: Config
    spec: EnvSpec
    weights: Weights  # its plan is Graphs, and its arrays are the few that are read outside those


def write_bundle(folder: Path, bundle: Bundle) -> Path:
    config, spec, weights = bundle
    graphs = {
        name: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        for name, value in weights.plan._asdict().items()
    }
    state = {"format": FORMAT, "config": to_toml(config), "spec": dataclasses.asdict(spec), "graphs": graphs}
    write_atomically(
        folder / NAME, pack(state | {"training_step": weights.training_step, "arrays": weights.arrays})
    )
    return folder / NAME


def read_bundle(folder: Path) -> Bundle:
    with explained(path := folder / NAME, "read", InputError):
        state = unpack(path.read_bytes())
        if state["format"] > FORMAT:
            raise InputError(
                f"{path} has format {state['format']}, which is newer than {FORMAT}. Upgrade muzero."
            )
        config = stack(make_layer(tomllib.loads(state["config"]), str(path)))
        spec = TypeAdapter(EnvSpec).validate_python(state["spec"])
        graphs = Graphs._make(
            value.tobytes() if isinstance(value, np.ndarray) else value
            for value in map(state["graphs"].get, Graphs._fields)
        )
        _require_whole(config, spec, graphs)
        return Bundle(config, spec, Weights(state["training_step"], state["arrays"], graphs))


def _require_whole(config: Config, spec: EnvSpec, graphs: Graphs) -> None:
    """A missing graph would be made from the code that the settings name. And search checks no bounds."""
    unrolls = config.searches and config.algorithm != "alphazero"
    codes = config.model.chance_codes * (config.model.chance_codes > 1)
    needed = [graphs.initial, *[graphs.recurrent] * unrolls, *[graphs.recall] * bool(config.model.core)]
    is_wide_enough = (
        min(graphs.outputs, graphs.later_outputs) >= LOGITS + spec.policy_size + 3 * spec.seats + codes
    )
    if not (is_wide_enough and all(isinstance(graph, bytes) for graph in needed)):
        raise ValueError("its graphs are not those of its settings")
