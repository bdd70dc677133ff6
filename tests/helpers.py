import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from muzero.agents import make_memory, make_trainer
from muzero.config.layers import make_layer, stack
from muzero.records import EnvSpec, Job, Rows, Segment
from muzero.runs.files import read
from muzero.runtime.resolve import for_new_run
from muzero.usercode.importing import reference_to
from muzero.workers.self_play import SelfPlay

ROOT = Path(__file__).parents[1]
SPEC = EnvSpec("toy", "vector", (1,), "float32", num_actions=2)


def toy(name):
    return f"{ROOT / 'tests' / 'toys.py'}:{name}"


def quirk(name):
    return f"{ROOT / 'tests' / 'quirks.py'}:{name}"


def config_of(**settings):
    return stack(make_layer({"num_actors": 0, **settings}))


def setup_of(name, has_actors=False, **settings):
    name = reference_to(name) if callable(name) else name
    return for_new_run(
        make_layer(({} if has_actors else {"num_actors": 0}) | settings), make_layer({"env": name})
    )


def played_batches(name, count, **settings):
    """The setup, and batches of an untrained agent's play."""
    config, spec, source = setup = setup_of(name, **{"search.simulations": 4, **settings})
    actor, memory, rng = SelfPlay(config, source, 0, 0), make_memory(config, spec), np.random.default_rng(0)
    actor.load(make_trainer(config, spec, rng).weights())
    memory.add(actor.work(Job(30 * config.total_envs, 0, None))[0].segment)
    return setup, [memory.sample(0, rng) for _ in range(count)]


def episode(rewards, terminal=True, players=None, values=None, stream=0, frames=None):
    """Rows of one episode. Unless given, position t is observed as t."""
    count = len(rewards) + 1
    return Rows(
        stream=np.full(count, stream),
        first=np.arange(count) == 0,
        action=np.arange(count) % 2,
        at_random=np.zeros(count, bool),
        reward=np.array([0, *rewards], np.float32),
        policy=np.tile(np.float32([0.25, 0.75]), (count, 1)),
        value=np.array([0, *(np.zeros(count - 1) if values is None else values)], np.float32),
        observation=np.arange(count, dtype=np.float32)[:, None] if frames is None else frames,
        legal=np.ones((count, 2), bool),
        player=np.array(players or [0] * count, np.int8),
        terminal=(np.arange(count) == count - 1) & terminal,
        seed=np.zeros(count, np.int32),
        memory=np.zeros((count, 0), np.float32),
    )


def segments(*episodes, length=10**6, actor=0, first_serial=0):
    rows = Rows(*map(np.concatenate, zip(*episodes)))
    return [
        Segment(actor, 0, first_serial + serial, Rows(*(column[start : start + length] for column in rows)))
        for serial, start in enumerate(range(0, len(rows.stream), length))
    ]


@contextlib.contextmanager
def launcher():
    """Starts launch.py, and kills what a failed test leaves running."""

    def launch(*arguments, **options):
        command = [sys.executable, ROOT / "launch.py", *map(str, arguments)]
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = cleanup.enter_context(subprocess.Popen(command, **piped, **options))
        cleanup.callback(process.kill)
        return process

    with contextlib.ExitStack() as cleanup:
        yield launch


def summary(run_dir):
    path = run_dir / "summary.json"
    return json.loads(read(path)) if path.exists() else {}


def metrics(run_dir):
    return [json.loads(line) for line in (Path(run_dir) / "metrics.jsonl").read_text().splitlines()]


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.stdout and process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
