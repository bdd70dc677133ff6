"""Planning in copies of the shop against planning in a learned model: exact returns by env steps.

python benchmarks/planning.py alphazero:20000 muzero:40000 [--seeds 0 1 2]

An episode's return varies by far more than these agents do. So each of a run's kept weights is asked for its
order in every state, and dynamic programming gives that policy's expected return.
"""

import argparse
import json
import math
import tempfile
from pathlib import Path

import numpy as np
from offline import EXAMPLE, SHOP, train

import muzero
from muzero.api.reporting import read_run
from muzero.runs.checkpoints import Checkpoints

SHELVES, ASKED_SHELVES = 61, 31  # a fuller shelf than the agent is asked about orders nothing
ORDERS, MEAN_DEMAND = EXAMPLE["LARGEST_ORDER"] + 1, EXAMPLE["MEAN_DEMAND"]
ASKINGS = 3  # search in copies is random


def rules() -> tuple[np.ndarray, np.ndarray]:
    """The mean reward [shelf], and the chances [shelf, on the way, next shelf]."""
    rewards, chances = np.zeros(SHELVES), np.zeros((SHELVES, ORDERS, SHELVES))
    for shelf, wanted in np.ndindex(SHELVES, 6 * MEAN_DEMAND):
        chance = math.exp(-MEAN_DEMAND) * MEAN_DEMAND**wanted / math.factorial(wanted)
        left, unmet = max(shelf - wanted, 0), max(wanted - shelf, 0)
        rewards[shelf] -= chance * (EXAMPLE["HOLDING_COST"] * left + EXAMPLE["LOST_SALE_COST"] * unmet)
        chances[shelf, range(ORDERS), np.minimum(left + np.arange(ORDERS), SHELVES - 1)] += chance
    return rewards, chances


def expected_return(policy: np.ndarray | None) -> float:
    """`policy` is [shelf, on the way, order]. With none, the best that is possible."""
    (rewards, chances), values = rules(), np.zeros((SHELVES, ORDERS))
    for _ in range(EXAMPLE["DAYS"]):
        by_order = chances @ values
        values = rewards[:, None] + (by_order.max(-1) if policy is None else (policy * by_order).sum(-1))
    start = EXAMPLE["Shop"]().reset()[0].astype(int)
    return round(values[tuple(start)], 1)


def policy_of(agent: muzero.Agent) -> np.ndarray:
    states, envs = np.array(list(np.ndindex(ASKED_SHELVES, ORDERS))), []
    for shelf, on_the_way in states.tolist():
        envs.append(env := EXAMPLE["Shop"]())
        env.reset(seed=0)
        env.shelf, env.on_the_way = shelf, on_the_way
    policy = np.zeros((SHELVES, ORDERS, ORDERS))
    policy[ASKED_SHELVES:, :, 0] = 1
    for _ in range(ASKINGS):
        policy[*states.T, agent.act_batch(np.float32(states), envs=envs)] += 1 / ASKINGS
    return policy


def measure(algorithm: str, steps: str, seed: int, run_dir: Path) -> dict[str, object]:
    arguments = "--env", f"{SHOP}:Shop", "--algorithm", algorithm, "--max-env-steps", steps, "--seed", seed
    seconds = train(run_dir, *arguments)["seconds"]
    run = read_run(str(run_dir))
    env_steps, updates = run.series("evaluation/training_step")
    steps_at = dict(zip(map(int, updates), map(int, env_steps)))
    by_steps = {
        steps_at[update]: expected_return(policy_of(muzero.load(run_dir, update)))
        for update in Checkpoints(run_dir).history()
    }
    best = expected_return(policy_of(muzero.load(run_dir)))
    return {"algorithm": algorithm, "seed": seed, "seconds": seconds, "best": best, "by_steps": by_steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="ALGORITHM:STEPS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    print(json.dumps({"optimum": expected_return(None)}), flush=True)
    for run in options.runs:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                print(json.dumps(measure(*run.split(":"), seed, Path(folder, "run"))), flush=True)


if __name__ == "__main__":
    main()
