"""A run's agent for serving, and its networks as ONNX files. docs/serving.md describes them."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from muzero.agents.models import blank_model
from muzero.agents.muzero.model import WorldModel
from muzero.api.run_agent import RunAgent, load_run
from muzero.api.saved import Factory, PathLike
from muzero.config.settings import EnvSettings
from muzero.envs.gym_env import GymEnv
from muzero.envs.interface import Interface
from muzero.envs.observations import Digits
from muzero.errors import InputError, RunError, explained, import_extra
from muzero.exports.graphs import as_graphs
from muzero.exports.onnx import InitialStep, RecurrentStep, as_onnx
from muzero.exports.preprocessing import Preprocess
from muzero.networks.scaling import Standardise
from muzero.ops.actions import START_STD
from muzero.records import EnvSpec
from muzero.runs.bundles import Bundle, write_bundle
from muzero.runs.files import write_atomically


def export(
    run_dir: PathLike,
    out: PathLike,
    checkpoint: str | int = "best",
    env: str | Factory | None = None,
    trust: bool = False,
) -> list[Path]:
    """Write initial.onnx, recurrent.onnx for a learned model, model.json, and the agent that `load` opens."""
    import_extra("onnxscript", "export")
    agent, folder = load_run(run_dir, checkpoint, env=env, trust=trust), Path(out).expanduser()
    config, spec = agent.config, agent.spec
    with explained(folder, "use", InputError):
        folder.mkdir(parents=True, exist_ok=True)
    model = blank_model(config, spec).requires_grad_(False)
    model.load_arrays(agent.weights.arrays)
    frames = config.env.stacked_frames
    floats = "float64" if any(map(_needs_float64, model.modules())) else "float32"
    reader = agent.reader or _board_reader(config.env, spec)
    preprocess = [Preprocess(reader, frames, floats, part) for part in spec.parts or [None]]
    inputs = {each.input: ((frames,) * (frames > 1) + each.raw_shape, each.raw_dtype) for each in preprocess}
    if preprocess[0].needs_player:
        inputs["player"] = (), "int64"
    if config.env.stacked_actions:
        inputs["past_actions"] = (config.env.stacked_actions,), "int64"
    if config.model.core:
        inputs["memory"] = (config.model.memory_size,), "float32"
    examples = [torch.from_numpy(np.zeros((2, *shape), kind)) for shape, kind in inputs.values()]
    initial = InitialStep(model, preprocess, list(inputs))
    steps: dict[Path, Any] = {folder / "initial.onnx": (initial, examples)}
    if isinstance(model, WorldModel) and config.learner.unroll:
        moves = [
            initial(*examples)[initial.outputs.index("state")].contiguous(),
            model.any_action().repeat(2, 1),
        ]
        steps[folder / "recurrent.onnx"] = RecurrentStep(model), moves
    with explained(run_dir, "export", RunError):
        graphs = {path: as_onnx(step, tensors) for path, (step, tensors) in steps.items()}
        weights = as_graphs(config, spec, agent.weights)
    shapes = {path.name: _shapes(*step) for path, step in steps.items()}
    graphs[folder / "model.json"] = json.dumps(
        _description(agent) | {"digits": _digits(preprocess), "files": shapes}, indent=1
    ).encode()
    for path, content in graphs.items():
        write_atomically(path, content)
    if isinstance(agent.reader, GymEnv) and not spec.interface:  # an earlier run format has none
        spec = dataclasses.replace(spec, interface=Interface.of(agent.reader).as_json())
    return [*graphs, write_bundle(folder, Bundle(config, spec, weights))]


def _board_reader(settings: EnvSettings, spec: EnvSpec) -> GymEnv:
    """It reads a Game's observation as the game's own adapter would."""
    is_turned = settings.channels == "first" and spec.kind != "vector"
    space = spaces.Box(-1, 1, (spec.shape[-1], *spec.shape[:-1]) if is_turned else spec.shape)
    return Interface(space, spaces.Discrete(spec.num_actions)).adapter(settings)


def _shapes(step: Any, examples: list[torch.Tensor]) -> dict[str, Any]:
    return {
        side: {
            name: {"shape": ["batch", *tensor.shape[1:]], "dtype": str(tensor.dtype).removeprefix("torch.")}
            for name, tensor in zip(getattr(step, side), tensors)
        }
        for side, tensors in [("inputs", examples), ("outputs", step(*examples))]
    }


def _digits(preprocess: list[Preprocess]) -> dict[int, Digits]:
    """By their number of categories, for those that are too many to be one-hot."""
    return {
        count: digits for each in preprocess for count, digits in each.digits.items() if digits.places > 1
    }


def _needs_float64(module: torch.nn.Module) -> bool:
    """Whether float32's rounding would show after scaling."""
    if not (isinstance(module, Standardise) and module.mean.dtype == torch.float64):
        return False
    return bool(((module.mean.abs() * module.gain)[module.variance > 0] * 2**-24 > 1e-3).any())


def _description(agent: RunAgent) -> dict[str, Any]:
    config, env = agent.config, agent.reader
    actions: dict[str, Any] = {"choices": agent.spec.components or [agent.spec.num_actions]}
    if isinstance(env, GymEnv) and isinstance(env.decode.space, spaces.Box):
        numbers = {"centre": env.decode.centre, "reach": env.decode.reach}
        actions = {name: array.ravel().tolist() for name, array in numbers.items()}
        actions |= {"bounded": env.spec.controls, "min_std": config.model.min_std, "start_std": START_STD}
    elif isinstance(env, GymEnv):
        actions["start"] = np.ravel(getattr(env.decode.space, "start", 0)).tolist()
    if isinstance(env, GymEnv):
        actions |= {"shape": env.decode.space.shape, "dtype": str(env.decode.space.dtype)}
    return {
        "env": config.env.id,
        "env_kwargs": config.env.kwargs,
        "algorithm": config.algorithm,
        "training_step": agent.weights.training_step,
        "action_repeat": config.env.action_repeat,
        "stacked_frames": config.env.stacked_frames,
        "actions": actions,
    }
