"""Brings the state files of earlier run formats up to the current one, as they are read."""

from typing import Any

from muzero.records import State

_RENAMED = {
    "dynamics.action.": "action_embedding.",
    "dynamics.outcome.": "chance_embedding.",
    "coder.": "chance_encoder.",
    "memory.": "prefix_cell.",
}


def to_current(version: int, settings: dict[str, Any], state: State) -> None:
    """In place. Format 1 lacks only the episodes' seeds, for which replay's journal allows."""
    if state["spec"]["num_players"] == 2:  # no other kind could be saved without this setting
        settings["env"].setdefault("payoffs", "zero-sum")
    if (replay := state.get("replay")) and "shards" not in replay:
        only = {"next_id": replay.pop("next_id"), "rng": replay.pop("rng"), "size": replay["size"]}
        replay["shards"] = [only | {"capacity": settings["replay"]["capacity"]}]
    if version < 3:
        _keep_preprocessing(settings["env"], state["spec"])
        for name in ("model", "target", "optimizer"):
            if name in (learner := state["learner"]):
                learner[name] = {_renamed(key): value for key, value in learner[name].items()}
        settings["search"] |= {"puct_policy": "visits", "forced_fraction": 0, "proofs": False}
        if evaluation := state.get("evaluation"):  # its scores chose these weights, so they flatter them
            worst_cases = [each["worst_case"] for each in evaluation["scores"].values()]
            evaluation["worst_case"] = min((each for each in worst_cases if each is not None), default=None)
            evaluation |= {"trial": [evaluation["mean_return"]], "fresh_scores": {}}


def written_to_current(version: int, written: dict[str, Any]) -> None:
    """In place, for the settings in config.toml. It left unset the limit that `to_current` spells out."""
    if version < 3 and written.get("env.max_episode_steps") is None:
        written.pop("env.max_episode_steps", None)


def _renamed(key: str) -> str:
    for old, new in _RENAMED.items():
        if key.startswith(old):
            return new + key.removeprefix(old)
    return key


def _keep_preprocessing(env: dict[str, Any], spec: dict[str, Any]) -> None:
    env |= {"observation_kind": spec["kind"], "observation_dtype": spec["dtype"]}
    env |= {"scaling": "plain", "max_one_hot": 10**15}
    if spec["max_episode_steps"] == 1000:  # where any env with no limit was cut
        env["max_episode_steps"] = 1000
    # Only Gymnasium's arrays with up to four channels were read channels first. Inference still finds those.
    *sides, channels = spec["shape"]
    if sides and (spec["return_bounds"] or channels > 4 or channels >= min(sides) or sides[1] <= 4):
        env["channels"] = "last"
