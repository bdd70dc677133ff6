"""Acts from an export's ONNX files alone, as a program in another language would. It has no search.

    muzero export runs/cartpole --out exported
    python examples/act_from_onnx.py exported [ENV]

It plays an episode of a Gymnasium id or an OpenSpiel game that model.json names, or of the ENV that you name,
which may be `file.py:Name`. With no env to play, it acts once, on inputs of zeros.
"""

import json
import os
import runpy
import sys
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
import onnxruntime

folder = Path(sys.argv[1])
about = json.loads((folder / "model.json").read_text())
sessions = {name: onnxruntime.InferenceSession(folder / name) for name in about["files"]}
inputs, actions = about["files"]["initial.onnx"]["inputs"], about["actions"]


def run(name, given):
    return dict(zip(about["files"][name]["outputs"], sessions[name].run(None, given)))


def action_values(states, depth):
    """[states, choices], by trying every line of a few moves in the model."""
    (choices,) = actions["choices"]
    moves = {"state": states.repeat(choices, 0), "action": np.tile(np.arange(choices), len(states))[:, None]}
    step = run("recurrent.onnx", moves)
    value = action_values(step["next_state"], depth - 1).max(1) if depth > 1 else step["value"]
    worth = step["reward"] + step["discount"] * value
    if "trust" in step:  # the model's guess counts only as far as it is trusted
        worth = step["trust"] * worth + (1 - step["trust"]) * step["action_value"]
    return worth.reshape(-1, choices)


class Actor:
    """For one episode."""

    def __init__(self):
        self.given = {name: np.zeros([1, *each["shape"][1:]], each["dtype"]) for name, each in inputs.items()}
        if "past_actions" in self.given:
            self.given["past_actions"] -= 1
        self.frames = {}

    def see(self, name, value):
        count = about["stacked_frames"] if name.startswith("observation") else 1
        frames = self.frames.setdefault(name, deque([value] * count, count))
        frames.append(value)
        self.given[name][:] = np.reshape(frames, self.given[name].shape)

    def act(self, legal=None):
        found = run("initial.onnx", self.given)
        scores = found["policy"][0]
        if "next_memory" in found:
            self.given["memory"] = found["next_memory"]
        if "centre" in actions:
            below, above = np.transpose(actions["bounded"])
            mean = scores[: len(below)].clip(np.where(below, -1, -np.inf), np.where(above, 1, np.inf))
            controls = (actions["centre"] + mean * actions["reach"]).reshape(actions["shape"])
            return (controls if "float" in actions["dtype"] else controls.round()).astype(actions["dtype"])
        later = about["files"].get("recurrent.onnx", {}).get("outputs", {})
        if "trust" in later and "chance" not in later and len(actions["choices"]) == 1 and len(scores) <= 8:
            scores = action_values(found["state"], depth=3)[0]
        scores = scores if legal is None else np.where(legal, scores, -np.inf)
        choices = np.array([part.argmax() for part in np.split(scores, np.cumsum(actions["choices"])[:-1])])
        if "past_actions" in self.given:
            self.given["past_actions"][0] = [*self.given["past_actions"][0, 1:], choices[0]]
        return (choices + actions.get("start", 0)).reshape(actions.get("shape", ()))[()]


def parts(space, observation, name="observation"):
    """The graph's inputs, from the env's own observation."""
    if name in inputs:
        is_own = isinstance(
            space, gymnasium.spaces.Box | gymnasium.spaces.MultiBinary | gymnasium.spaces.Discrete
        )
        yield name, observation if is_own else flattened(space, observation)
    elif isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        for key, inner in items(space):
            yield from parts(inner, observation[key], f"{name}.{key}")


def flattened(space, observation):
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        return np.concatenate([flattened(inner, observation[key]) for key, inner in items(space)])
    if isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
        counts = space.nvec if isinstance(space, gymnasium.spaces.MultiDiscrete) else space.n
        return np.concatenate(list(map(flags, np.ravel(observation - space.start), np.ravel(counts))))
    is_text = space.dtype is not None and space.dtype.kind in "US"
    return np.zeros(0) if is_text else gymnasium.spaces.flatten(space, observation)


def items(space):
    return space.items() if isinstance(space, gymnasium.spaces.Dict) else enumerate(space)


def flags(category, count):
    """One-hot; or, among very many categories, a one-hot for each digit."""
    base, places = about["digits"].get(str(count), (count, 1))
    digits = category // base ** np.arange(places) % base
    return (digits[:, None] == np.arange(base)).ravel()


def mask_of(env, observation, info):
    if env.has_wrapper_attr("action_masks"):
        return env.get_wrapper_attr("action_masks")()
    return (observation | info if isinstance(observation, dict) else info).get("action_mask")


def play_env(env):
    """It is given up after 1,000 decisions."""
    (observation, info), actor, total = env.reset(seed=0), Actor(), 0.0
    for _ in range(1000):
        for name, value in parts(env.observation_space, observation):
            actor.see(name, value)
        action = actor.act(mask_of(env, observation, info))
        for _ in range(about["action_repeat"]):
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(np.sum(reward))
            if terminated or truncated:
                return total
            if (mask := mask_of(env, observation, info)) is not None and not mask[
                action - actions["start"][0]
            ]:
                break
    return total


def board_of(state):
    if not hasattr(state, "get_game"):  # a muzero.Game
        return state.observation()
    kind = state.get_game().get_type()
    is_hidden = state.num_players() > 1 and kind.information != kind.information.PERFECT_INFORMATION
    recalls = is_hidden and kind.provides_information_state_tensor
    return state.information_state_tensor() if recalls else state.observation_tensor()


def play_game(state):
    """Against itself."""
    actor, rng = Actor(), np.random.default_rng(0)
    while not state.is_terminal():
        if state.is_chance_node():
            outcomes, chances = zip(*state.chance_outcomes())
            state.apply_action(rng.choice(outcomes, p=np.divide(chances, sum(chances))))
            continue
        actor.see("observation", board_of(state))
        if "player" in inputs:
            actor.see("player", state.current_player())
        state.apply_action(int(actor.act(np.isin(range(*actions["choices"]), state.legal_actions()))))
    return state.returns()[0]


def make_env(name, is_named_by_user):
    """A name in model.json may lead to any code, so only a plain id is taken from there."""
    location, _, last = name.rpartition(":")
    if location == "openspiel":
        import pyspiel

        arguments = [about["env_kwargs"]] if about["env_kwargs"] else []
        return pyspiel.load_game(last, *arguments).new_initial_state()
    if not name or (location and not is_named_by_user):
        return None
    if location.endswith(".py"):
        return runpy.run_path(location)[last](**about["env_kwargs"])
    return gymnasium.make(f"ale_py:{name}" if name.startswith("ALE/") else name, **about["env_kwargs"])


env = make_env(sys.argv[2] if sys.argv[2:] else about["env"], bool(sys.argv[2:]))
if isinstance(env, gymnasium.Env):
    print(f"Return: {play_env(env):g}")
elif hasattr(env, "legal_actions"):
    print(f"Return: {play_game(env):g}")
else:
    print(f"There is no env to play. The action for zeros: {Actor().act()}")
