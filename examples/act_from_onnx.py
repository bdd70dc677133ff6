"""Plays a Gymnasium env from exported files, with neither muzero nor torch.

    muzero export runs/cartpole --out exported
    python examples/act_from_onnx.py exported

It is for Discrete actions and one unstacked observation. It tries every line of a few moves in the model.
"""

import json
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
import onnxruntime

folder = Path(sys.argv[1])
about = json.loads((folder / "model.json").read_text())
initial, recurrent = (
    onnxruntime.InferenceSession(folder / f"{name}.onnx") for name in ("initial", "recurrent")
)
(choices,), (start,) = about["actions"]["choices"], about["actions"]["start"]


def action_values(states: np.ndarray, depth: int) -> np.ndarray:
    """[states, choices]"""
    moves = {"state": states.repeat(choices, 0), "action": np.tile(np.arange(choices), len(states))[:, None]}
    step = dict(zip((output.name for output in recurrent.get_outputs()), recurrent.run(None, moves)))
    value = action_values(step["next_state"], depth - 1).max(1) if depth > 1 else step["value"]
    worth = step["reward"] + step["discount"] * value
    if "trust" in step:  # the model's guess counts only as far as it is trusted
        worth = step["trust"] * worth + (1 - step["trust"]) * step["action_value"]
    return worth.reshape(-1, choices)


def act(observation: np.ndarray) -> int:
    (state,) = initial.run(["state"], {"observation": np.array([observation])})
    return start + int(action_values(state, depth=3).argmax())


env = gymnasium.make(about["env"], **about["env_kwargs"])
observation, total, over = env.reset(seed=0)[0], 0.0, False
while not over:
    observation, reward, terminated, truncated, _ = env.step(act(observation))
    total, over = total + float(reward), terminated or truncated
print(f"Return: {total:g}")
