"""A run's agent and its export: seconds to open, and decisions a second one by one and 256 at once.

python benchmarks/serving.py RUN_DIR
"""

import json
import subprocess
import sys
import tempfile

import numpy as np
from timing import rates

import muzero
from muzero.records import Positions

COUNT = 256
OPENING = """
import sys, time
started = time.perf_counter()
import muzero
agent = muzero.load(sys.argv[1])
opened = time.perf_counter()
agent.act(agent.reader.encode.space.sample())
print(round(opened - started, 2), round(time.perf_counter() - started, 2))
"""


def network_alone(agent: muzero.Agent, observations: list):
    """The calls of the network that one batch's search makes, with no tree and no checks."""
    model, roots = agent.policy.model, np.zeros(COUNT, np.int64)
    legal = np.ones((COUNT, agent.spec.num_actions), bool)
    positions = Positions(np.array(observations), np.zeros((COUNT, 0), np.int64), legal)

    def call() -> None:
        model.initial(positions)
        for node in range(1, agent.config.search.simulations + 1):
            model.expand(roots, roots, node)

    return call


def measure(folder: str) -> dict[str, float]:
    opened, acted = map(float, subprocess.check_output([sys.executable, "-c", OPENING, folder]).split())
    agent = muzero.load(folder)
    observations = [agent.reader.encode.space.sample() for _ in range(COUNT)]
    jobs = {
        "loop": lambda: list(map(agent.act, observations)),
        "batch": lambda: agent.act_batch(observations),
    }
    jobs["network"] = network_alone(agent, observations)
    loop, batch, network = (COUNT * rate for rate in rates(jobs).values())
    found = {
        "seconds to open": opened,
        "to the first action": acted,
        "loop": round(loop),
        "batch": round(batch),
    }
    return found | {
        "ratio": round(batch / loop, 1),
        "share of a batch in the network": round(batch / network, 2),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as exported:
        muzero.export(sys.argv[1], exported)
        print(json.dumps({"run": measure(sys.argv[1]), "export": measure(exported)}, indent=1))
