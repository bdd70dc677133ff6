"""Kills each kind of actor, and the driver, at random moments. CI makes one kill of each.

python -m tests.faults --kills 50 --seed 0 --shards 2
"""

import argparse
import contextlib
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from muzero.runs.checkpoints import Checkpoints
from tests import helpers
from tests.helpers import summary, toy, wait_for
from tests.rays import actors_of

VICTIMS = ["SelfPlayActor", "EvaluatorActor", "LearnerActor", "ReplayActor", "driver"]


def committed_rows(path):
    while True:
        with contextlib.suppress(FileNotFoundError):  # it was the newest, several saves ago
            return json.loads(max(path.glob("checkpoints/0*.json")).read_text())["rows"]


def check_every_step_is_stored_once_and_in_order(path):
    saved, steps, all_frames = Checkpoints(path).latest(), 0, []
    for shard in range(len(saved.state["replay"]["shards"])):
        pieces = [piece for piece, _ in saved.replay_pieces(shard) if "previous" in piece]
        ids, frames, previous = (
            np.concatenate([piece[name] for piece in pieces]) for name in ("id", "observation", "previous")
        )
        ids, frames, previous = (column[np.argsort(ids)] for column in (ids, frames, previous))
        moved = previous >= 0
        np.testing.assert_array_equal(ids, np.arange(len(ids)))
        assert (previous < ids).all()
        assert (frames[~moved, -1] == 0).all(), "an episode is stored from its middle"
        np.testing.assert_array_equal(frames[moved], frames[previous[moved]] + [0, 0, 1])
        steps, all_frames = steps + moved.sum(), [*all_frames, *frames]
    assert steps == summary(path)["env_steps"] == summary(path)["replay_size"]
    assert len(np.unique(all_frames, axis=0)) == len(all_frames), "a step is stored twice"


def endure(start, path, kills, seed, shards=1):
    rng, kinds = random.Random(seed), VICTIMS + ["ShardActor"] * (shards > 1)
    victims = [victim for _ in range(kills) for victim in rng.sample(kinds, len(kinds))][:kills]
    options = [
        "--env",
        toy("Named"),
        "--num-actors",
        2,
        "--replay.shards",
        shards,
        "--run-dir",
        path,
        "--resume",
    ]
    options += ["--checkpoint.seconds", 0.3, "--replay.capacity", 2_000_000, "--learner.batch-size", 16]
    process = start(*options)
    wait_for(lambda: summary(path).get("training_steps"), process)
    for number, victim in enumerate(victims, 1):
        time.sleep(rng.uniform(0, 1.5))
        rows, before = committed_rows(path), summary(path)
        if victim == "driver":
            process.kill()
            process.wait()
            before = summary(path)
            process = start(*options)
        else:
            wait_for(lambda: actors_of(process, victim), process)  # noqa: B023
            with contextlib.suppress(psutil.NoSuchProcess):
                rng.choice(actors_of(process, victim)).kill()
            wait_for(lambda: summary(path)["restarts"] > before["restarts"], process)  # noqa: B023
            before = summary(path)
        wait_for(lambda: summary(path)["training_steps"] > before["training_steps"] + 100, process)  # noqa: B023
        assert committed_rows(path)[: len(rows)] == rows, "a committed checkpoint was lost"
        print(f"kill {number}: {victim}; {summary(path)['env_steps']:,} steps saved", flush=True)
    process.terminate()
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 143, output
    check_every_step_is_stored_once_and_in_order(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shards", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as path, helpers.launcher() as start:
        endure(start, Path(path), options.kills, options.seed, options.shards)
    print("Every step is stored once and in order.")


if __name__ == "__main__":
    main()
