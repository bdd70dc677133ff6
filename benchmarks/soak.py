"""Memory and throughput over the second half of a long run with a full replay buffer. Linux only.

python benchmarks/soak.py --minutes 20
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from learning import LAUNCH, memory_of

CAPACITY = 50_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    end = 60 * parser.parse_args().minutes
    arguments = "--env cartpole --num-actors 2 --replay.shards 2 --target-return none --max-env-steps none"
    arguments += f" --replay.capacity {CAPACITY} --max-minutes {end / 60}"
    with tempfile.TemporaryDirectory() as run_dir:
        started, samples = time.monotonic(), []
        command = [sys.executable, str(LAUNCH), *arguments.split(), "--run-dir", run_dir]
        with subprocess.Popen(command, stdout=sys.stderr) as process:
            while process.poll() is None:
                samples.append((time.monotonic() - started, memory_of(process.pid)))
                time.sleep(5)
        lines = list(map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines()))
    times, memory = np.array(samples).T
    progress = [[line[name] for line in lines] for name in ("wall_seconds", "env_steps")]
    assert process.returncode == 0 and np.interp(end / 2, *progress) > CAPACITY, "replay was not yet full"
    for first, last in [(0.5 * end, 0.6 * end), (0.9 * end, end)]:
        steps = np.diff(np.interp([first, last], *progress))[0]
        found = {
            "minutes": [first / 60, last / 60],
            "megabytes": round(memory[(times >= first) & (times < last)].mean() / 1e6),
            "steps_per_second": round(steps / (last - first)),
        }
        print(json.dumps(found))


if __name__ == "__main__":
    main()
