import json

import pytest

import muzero
from muzero.cli import main
from muzero.runs.checkpoints import Checkpoints


@pytest.mark.slow
def test_later_checkpoints_are_rated_higher(tmp_path, capsys):
    settings = {
        "target_return": None,
        "evaluation": {"opponents": ["random"], "interval": 4500, "simulations": 20},
        "learner.schedule": "constant",  # so that the last weights still gain on those before
        "self_play.random_moves": 0.15,
    }
    muzero.train("tictactoe", run_dir=tmp_path, num_actors=0, max_env_steps=16_000, **settings)
    capsys.readouterr()
    # With 1,000 games each, a rating's standard error is about 15.
    assert main(["evaluate", str(tmp_path), "--elo", "--episodes", "1000", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["checkpoint"] for row in rows] == Checkpoints(tmp_path).history() and len(rows) == 4
    first, second, third, last = (row["elo"] for row in rows)
    assert min(third, last) > max(first, second) + 50
    assert last > max(first, 0) + 200  # random play is rated 0
    by_points = sorted(rows, key=lambda row: row["points"])
    assert [row["elo"] for row in by_points] == sorted(row["elo"] for row in rows)
