"""The suite's tasks: an env and a budget each, and no settings of the agent.

The `control` and `memory` families need `pip install dm-control shimmy popgym`.
"""

import os
import warnings
from typing import NamedTuple

import gymnasium


class Task(NamedTuple):
    family: str
    arguments: list[str]
    steps: int
    frames_per_step: int = 1
    episodes: int = 100  # fresh ones, for the final score
    opponent: str | None = None

    @property
    def frames(self) -> int:
        return self.steps * self.frames_per_step


def make_control(domain: str, task: str) -> gymnasium.Env:
    os.environ["MUJOCO_GL"] = "disable"  # nothing is drawn
    import shimmy
    from dm_control import suite

    # It turns these on as it is imported, and then sets one off at every step.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="dm_control")
    return shimmy.DmControlCompatibilityV0(suite.load(domain_name=domain, task_name=task))


def control(family: str, name: str) -> Task:
    """DeepMind Control from states, by its own protocol: 100,000 frames, and each action held for two."""
    kwargs = '{{domain = "{}", task = "{}"}}'.format(*name.split("-"))
    arguments = ["--env", f"{__file__}:make_control", "--env.kwargs", kwargs, "--env.action-repeat", "2"]
    return Task(family, arguments, 50_000, frames_per_step=2, episodes=20)


def memory(name: str) -> Task:
    arguments = ["--env", f"popgym:popgym-{name}-v0", "--model.core", "gru", "--target-return", "0.95"]
    return Task("memory", arguments, 100_000)


CONTROL = "walker-walk finger-spin cheetah-run reacher-easy cartpole-swingup ball_in_cup-catch"
UNTUNED = "fish-swim hopper-stand finger-turn_easy walker-run"
TASKS = {
    **{name: control("control", name) for name in CONTROL.split()},
    **{name: control("harder", name) for name in ("pendulum-swingup", "quadruped-walk")},
    **{name: control("untuned", name) for name in UNTUNED.split()},
    **{
        name: Task("mujoco", ["--env", name, "--target-return", "none"], 100_000, episodes=20)
        for name in ("Hopper-v5", "HalfCheetah-v5")
    },
    # These stop at the env's own threshold.
    "Reacher-v5": Task("gymnasium", ["--env", "Reacher-v5"], 60_000),
    "LunarLanderContinuous-v3": Task("gymnasium", ["--env", "LunarLanderContinuous-v3"], 100_000),
    "FrozenLake-v1": Task("gymnasium", ["--env", "FrozenLake-v1"], 50_000, episodes=1000),
    **{name: memory(name) for name in ("RepeatPreviousEasy", "PositionOnlyCartPoleEasy")},
}
