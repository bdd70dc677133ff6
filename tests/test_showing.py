"""What a user is shown: the terminal, help, metrics, and comparisons of runs."""

import csv
import io
import json
import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import muzero
from muzero.cli import main
from muzero.cli.descriptions import COMMANDS
from muzero.cli.parsing import parse
from muzero.config.layers import FIELDS
from muzero.monitoring.status import Moment, Status, trend
from muzero.records import Counters
from muzero.report import page, plots
from muzero.report.runs import Run, grouped
from tests import toys
from tests.helpers import config_of, metrics, toy


class Telling(toys.Counting):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"time": np.float32(self.time), "late": self.time > 5, "note": "text", "gap": np.nan}


class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.mark.slow
def test_a_terminal_gets_a_bar_in_80_columns_and_the_logs_get_infos_and_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", screen := Screen())
    monkeypatch.setattr("muzero.monitoring.console._LIVE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)
    muzero.train(Telling, run_dir="a", num_actors=0, max_env_steps=3000, seed=7, evaluation={"interval": 500})
    text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", screen.getvalue())
    assert max(len(line) for line in text.splitlines() if "--resume" not in line) <= 80
    assert re.search(r"━.* \d+%, 0:\d\d:\d\d, 0:\d\d:\d\d left", text)
    assert re.search(r"best 28 \(95%: 28 to 28\)  trend ▁+", text)

    logged = {name: value for line in metrics("a") for name, value in line.items() if "/info/" in name}
    expected = {"time_sum": 28, "time_last": 7, "late_sum": 2, "late_last": 1}
    assert logged == {f"self_play/info/{name}": value for name, value in expected.items()}
    content = EventAccumulator("a/tensorboard").Reload().PluginTagToContent("hparams")
    settings = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG]).hparams
    assert (settings["seed"].number_value, settings["search.rule"].string_value) == (7, "gumbel")


def test_the_time_left_follows_the_pace_or_the_clock():
    def last_line(**budgets):
        status = Status(config_of(**budgets))
        marks = [(10, 0), (20, 100), (30, 600)]  # the start's seconds say nothing of the pace
        return [status.as_line(Moment(Counters(steps), seconds, {}, 0, None)) for seconds, steps in marks][-1]

    assert last_line(max_env_steps=5600).endswith(", 0:01:40 left")
    assert last_line(max_env_steps=5600, max_minutes=1, target_return=1).endswith("at most 0:00:30 left")
    assert trend([-1e6, 0, 1, 2, 3, 4, 5, 6, 7]) == "trend ▁▁▂▃▄▅▆▇█"


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_a_short_help_whose_examples_parse(capsys, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit):
        main([command, "--help"])
    text = capsys.readouterr().out
    examples = text.partition("examples:\n")[2].splitlines()
    assert len(text.splitlines()) < 60 and examples
    assert all(parse(example.split()[1:])["command"] == command for example in examples)


def test_the_full_help_has_every_setting(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help-all"])
    text = capsys.readouterr().out
    assert all(f"--{key.replace('_', '-')} " in text for key in FIELDS.keys() - {"env.id"})


def scored(seed, scores, label=None):
    lines = [
        {"env_steps": 100 * at, "wall_seconds": at, "evaluation/mean_return": y}
        for at, y in enumerate(scores)
    ]
    summary = {
        "best_return": scores[-1],
        "best_interval": [scores[-1] - 1, scores[-1] + 1],
        "best_scores": {},
    }
    return Run(f"run {seed}", config_of(seed=seed), summary, lines, label)


def test_groups_have_students_interval_across_seeds_and_the_users_labels():
    runs = [scored(seed, [0, score], "=ours <b>") for seed, score in enumerate([10, 14, 21])]
    with plots.styled():
        text, files = page.render([*runs, scored(3, [0, 5], "theirs")], [], [])
    ours, theirs = csv.DictReader(io.StringIO(files["groups.csv"]))
    expected = scipy.stats.t.interval(0.95, 2, 15, scipy.stats.sem([10, 14, 21]))
    assert [float(ours["low"]), float(ours["high"])] == pytest.approx(expected, abs=0.01)
    assert (ours["label"], ours["interval_over"], theirs["interval_over"]) == (
        "'=ours <b>",
        "3 seeds",
        "episodes",
    )
    assert "=ours <b> (3 runs)" in "".join(ElementTree.fromstring(files["return.svg"]).itertext())
    assert "=ours &lt;b&gt;" in text and len(files["curves.csv"].splitlines()) == 9


@pytest.mark.parametrize(("first", "lowest"), [(-1e5, -720), (-900, -930)])
def test_only_an_outlier_is_left_off_the_scale(first, lowest):
    runs = [scored(seed, [first, -700, -680, -650, -640 + seed, -620]) for seed in range(2)]
    (axes,) = plots.curves(grouped(runs), [plots.Panel("", "evaluation/mean_return")], 1).axes
    assert lowest < axes.get_ylim()[0] < lowest + 30 and axes.get_ylim()[1] > -620
    assert [text.get_text() for text in axes.texts] == ["off the scale: -100,000"] * (first < -1000)


@pytest.mark.slow
def test_a_sweep_calls_back_and_its_report_shows_observations(tmp_path):
    lines, options = [], {"algorithm": "a2c", "max_env_steps": 1100, "env": toy("Counting")}
    muzero.sweep({"model.hidden": [8]}, tmp_path, [0, 1], labels=["narrow"], callback=lines.append, **options)
    for seed, run in enumerate(sorted(tmp_path.glob("*-seed?"))):
        about = {"run": str(run), "settings": "model.hidden=8", "seed": seed}
        assert (
            [line for line in lines if line["seed"] == seed] == [about | line for line in metrics(run)] != []
        )
    (row,) = csv.DictReader((tmp_path / "ranking.csv").open())
    assert (row["label"], row["interval_over"], len(lines) > 4) == ("narrow", "2 seeds", True)
    assert json.loads((tmp_path / "ranking.json").read_text())[0]["low"] == 28
    assert re.search(r"saw \[\S+ +6\.000e\+00\]\nreward 7", (tmp_path / "report.html").read_text())
    assert {"observations.svg", "runs.csv"} <= {path.name for path in (tmp_path / "report-files").iterdir()}
