"""Runs the CartPole job on a head and two workers, whole and with one worker killed or cut off.

sudo .venv/bin/python -m tests.three_nodes [whole] [kill] [cut]

Linux only. Each node has its own network, processes, /tmp and home, and no route out. The workers
cannot see this checkout's source. The head offers no CPUs, so every actor is on a worker.
"""

import contextlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.helpers import ROOT, wait_for
from tests.rays import actors_of

JOB = "ray job submit --working-dir . -- python launch.py --env cartpole --num-actors 8"
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    "HOME": "/tmp/home",
    "LANG": "C.UTF-8",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(32).hex(),
}


def shell(command):
    subprocess.run(command, shell=True, check=True)


@contextlib.contextmanager
def node(number, log):
    """Node 1 is the head. Killing the process ends everything on the node."""
    role = "--head --num-cpus 0 --port 6379" if number == 1 else "--address 10.99.0.1:6379 --num-cpus 4"
    hidden = [] if number == 1 else [ROOT / "muzero", ROOT / "configs"]
    script = f"""
        for folder in /tmp {shlex.join(map(str, hidden))}; do mount -t tmpfs none "$folder"; done
        mkdir $HOME && cd $HOME && echo '{{}}' > ray_bootstrap_config.yaml  # or Ray asks which cloud it is on
        until ip link set node{number} up 2>/dev/null; do sleep 0.1; done
        ip link set lo up && ip address add 10.99.0.{number}/24 dev node{number}
        exec ray start --block {role} --node-ip-address 10.99.0.{number} --resources '{{"TPU": 0}}' \
            --object-store-memory 300000000
    """
    isolated = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script]
    with subprocess.Popen(isolated, env=ENVIRONMENT, stdout=log, stderr=log) as process:
        try:
            wait_for(lambda: psutil.Process(process.pid).children(), process)
            shell(f"ip link add link{number} type veth peer name node{number} netns {process.pid}")
            shell(f"ip link set link{number} master hub up")
            wait_for(lambda: Path(log.name).read_text().count("Ray runtime started") == number, process)
            yield process
        finally:
            subprocess.run(["ip", "link", "delete", f"link{number}"], stderr=subprocess.DEVNULL)
            process.kill()


def run(fault):
    with tempfile.NamedTemporaryFile("w") as log, contextlib.ExitStack() as nodes:
        head, *workers = [nodes.enter_context(node(number, log)) for number in (1, 2, 3)]
        inside = psutil.Process(head.pid).children()[0].pid
        enter = ["nsenter", "--target", str(inside), "--net", "--mount", "--pid", f"--wd={ROOT}"]
        started = time.monotonic()
        job = subprocess.Popen([*enter, *JOB.split()], env=ENVIRONMENT)
        runs = Path(f"/proc/{inside}/root/tmp/home/muzero-jobs/runs")
        wait_for(lambda: any(path.stat().st_size for path in runs.glob("*/metrics.jsonl")), job, seconds=400)
        wait_for(lambda: sum(len(actors_of(worker, "SelfPlay")) for worker in workers) == 8, job)
        counts = [len(actors_of(worker, "SelfPlay")) for worker in workers]
        with_learner = next(index for index, worker in enumerate(workers) if actors_of(worker, "Learner"))
        if fault == "kill":
            workers[with_learner].kill()
        elif fault == "cut":
            shell(f"ip link set link{3 - with_learner} down")
        job.wait(900)
        summary = json.loads(next(runs.glob("*/summary.json")).read_text())
        print(
            f"{fault}: {summary['status']} after {time.monotonic() - started:.0f} s, "
            f"with {counts} actors on the workers and {summary['restarts']} restarts",
            flush=True,
        )
        assert job.returncode == 0 and summary["status"] == "solved" and all(counts)
        assert bool(summary["restarts"]) == (fault != "whole")


def main():
    if sys.argv[1:2] != ["--inside"]:  # the hub gets a network of its own too
        os.execvp(
            "unshare", ["unshare", "--net", sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]]
        )
    shell("ip link add hub type bridge && ip link set hub up")
    for fault in sys.argv[2:] or ["whole", "kill", "cut"]:
        run(fault)


if __name__ == "__main__":
    main()
