"""A run's agent and its export: seconds to open, and decisions a second one by one and 256 at once.

python benchmarks/serving.py RUN_DIR
"""

import json
import subprocess
import sys
import tempfile

from timing import rates

import muzero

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


def measure(folder: str) -> dict[str, float]:
    opened, acted = map(float, subprocess.check_output([sys.executable, "-c", OPENING, folder]).split())
    agent = muzero.load(folder)
    observations = [agent.reader.encode.space.sample() for _ in range(COUNT)]
    jobs = {
        "loop": lambda: list(map(agent.act, observations)),
        "batch": lambda: agent.act_batch(observations),
    }
    loop, batch = (COUNT * rate for rate in rates(jobs).values())
    found = {
        "seconds to open": opened,
        "to the first action": acted,
        "loop": round(loop),
        "batch": round(batch),
    }
    return found | {"ratio": round(batch / loop, 1)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as exported:
        muzero.export(sys.argv[1], exported)
        print(json.dumps({"run": measure(sys.argv[1]), "export": measure(exported)}, indent=1))
