"""What users do with runs: play, report, sweep, and the Python interface."""

import html.parser
import io
import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import muzero
from muzero.agents.muzero.inspection import foresee
from muzero.api import terminal_game
from muzero.cli import main
from muzero.config.layers import presets
from muzero.records import REWARD, Positions
from muzero.report import page
from muzero.report.diagnostics import diagnose
from muzero.report.runs import Run, band, grouped
from muzero.runs.checkpoints import Checkpoints
from muzero.usercode import importing
from muzero.workers.watching import realised_returns, watch
from tests import toys
from tests.helpers import ROOT, SPEC, config_of, metrics, summary, toy


def output_of(capsys, *arguments, status=0):
    assert main(list(map(str, arguments))) == status
    return "".join(capsys.readouterr())


@pytest.mark.slow
@pytest.mark.parametrize("seat", ["first", "second"])
def test_a_person_plays_and_is_asked_again(tictactoe, capsys, monkeypatch, seat):
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(["", "nine", "9", *"012345678" * 5])))
    output = output_of(capsys, "play", tictactoe, "--seat", seat)
    assert "'nine' is not a legal move" in output and "'9' is not" in output
    assert (output.index("Your move") < output.index("prior  visits")) == (seat == "first")
    assert output.splitlines()[-1] in ("You win.", "The agent wins.", "A draw.")


def test_the_example_game_is_played_by_its_moves_names(tmp_path, capsys, monkeypatch):
    muzero.train(f"{ROOT}/examples/stones.py:Stones", run_dir=tmp_path, num_actors=0, max_env_steps=1)
    monkeypatch.setattr(sys, "stdin", io.StringIO(" Take 3\n"))
    assert "(10 left)" in output_of(capsys, "play", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [None, "a b.mp4"])
def test_an_episode_is_saved_without_a_display(cartpole, tmp_path, capsys, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for variable in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(variable, raising=False)
    output = output_of(capsys, "play", cartpole, *(["--out", name] if name else []))
    steps = int(output.split(" in ")[1].split()[0])
    if name:
        assert imageio.get_reader(name).count_frames() == steps + 1
    else:
        assert Image.open("episode.gif").n_frames > 5  # like frames are merged


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_a_report_is_self_contained_and_names_stay_text(cartpole, tictactoe, tmp_path):
    name = "<script>alert(1)<b>$x_$ é"
    run = shutil.copytree(cartpole, tmp_path / name)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"env_steps": 50')  # as a run in progress leaves it
    page = Page(muzero.write_report(run, move=3))
    assert page.text.count(name) >= 3 and not {"script", "b"} & set(page.tags)
    assert all(link.startswith(("data:", "#")) for link in page.links) and "img" in page.tags
    for words in ("The search at move 3", "root: 16 visits", "Mean error in reward", "Value loss"):
        assert words in page.text
    page = Page(muzero.write_report(run, tictactoe, out=tmp_path))
    assert "openspiel:tic_tac_toe" in page.text and "1. x(" in page.text


def run_of(seed=0, lines=(), status="running", **settings):
    return Run(f"run {seed}", config_of(seed=seed, **settings), {"status": status}, list(lines))


def test_atari_scores_are_also_given_on_a_humans_scale():
    def scored(game, score):
        return Run(game, config_of(env={"id": game}), {"best_return": score}, [])

    runs = [scored("ALE/Pong-v5", 14.6), scored("ALE/Pong-v5", -20.7), scored("ALE/UpNDown-v5", 533.4)]
    runs += [scored("BreakoutNoFrameskip-v4", 59.3), scored("CartPole-v1", 9), scored("ALE/Alien-v5", None)]
    found = re.findall(r"<td>(\w+)</td><td>muzero</td><td>([\d.]+)</td></tr>", page.render(runs, [], []).text)
    expected = {"Pong": "0.500", "UpNDown": "0.000", "Breakout": "2.000", "Mean": "0.833", "Median": "0.500"}
    assert dict(found) == expected
    assert "Human" not in page.render(runs[-2:], [], []).text


def test_seeds_share_a_band():
    lines = [
        [{"env_steps": 0, "y": 0}, {"env_steps": 10, "y": 10}],
        [{"env_steps": 0, "y": 2}, {"env_steps": 5, "y": 4}],
    ]
    groups = grouped([run_of(0, lines[0]), run_of(1, lines[1]), run_of(0, search={"simulations": 9})])
    assert list(groups) == ["search.simulations 16", "search.simulations 9"]
    x, y = band(groups["search.simulations 16"], "y", "env_steps")
    assert (x.tolist(), y.tolist()) == ([0, 5, 10], [[0, 5, 10], [2, 4, 4]])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({}, None),
        ({"self_play/policy_entropy": 0.001}, "collapsed"),
        ({"learner/busy": 0.2}, "starved"),
        ({"learner/consistency_loss": 0.9}, "inaccurate"),
        ({"self_play/policy_lag": 900}, "900 updates old"),
        ({"evaluation/mean_return": 3}, "stalled"),
    ],
)
def test_troubles_are_named(values, words):
    healthy = {
        "self_play/policy_entropy": 0.4,
        "learner/busy": 0.9,
        "self_play/busy": 0.9,
        "training_steps": 999,
    }
    lines = [{"env_steps": step, "evaluation/mean_return": step, **healthy, **values} for step in range(10)]
    assert [words in text for text in diagnose(run_of(lines=lines, num_actors=2), SPEC)] == [True] * bool(
        words
    )


@pytest.mark.slow
def test_predictions_line_up_with_what_happened(tmp_path):
    muzero.train(
        toy("Counting"), run_dir=tmp_path, num_actors=0, max_env_steps=3000, learner={"discount": 0.5}
    )
    agent = muzero.load(tmp_path, "latest")
    moments = list(watch(agent.policy, agent.source, np.random.default_rng(0)))
    rewards, returns = realised_returns(moments, 0.5, None)
    assert rewards.tolist() == [1, 2, 3, 4, 5, 6, 7] and returns[-3:].tolist() == [9.75, 9.5, 7]
    start = Positions(*moments[1].positions[:3])
    outputs = foresee(agent.config, agent.env.spec, agent.weights, start, np.zeros((3, 1), np.int64))
    assert outputs[1:, 0, REWARD] == pytest.approx([2, 3, 4], abs=0.3)


@pytest.mark.slow
def test_a_sweep_ranks_its_grid_and_goes_on(tmp_path, capsys):
    command = ["sweep", "--env", toy("Alternating"), "--algorithm", "a2c", "--seeds", 0, "--out", tmp_path]
    command += ["--grid", "learner.learning-rate", "1e-12", "0.01", "--actor-critic.entropy-weight", 0]
    command += ["--evaluation.temperature", 1, "--max-env-steps"]
    assert "2 are to do" in output_of(capsys, *command, 2000)
    assert "0 are to do" in output_of(capsys, *command, 2000)
    assert "2 are to do" in output_of(capsys, *command, 9000)
    first, second = json.loads((tmp_path / "ranking.json").read_text())
    assert (first["settings"], first["env_steps"]) == ("learner.learning_rate=0.01", 9000)
    assert first["mean_return"] > 2.7 > second["mean_return"]
    assert "learner.learning_rate 0.01" in Page(tmp_path / "report.html").text
    assert "Choose another --out" in output_of(capsys, *command, 9000, "--model.hidden", 8, status=2)
    assert "the grid" in output_of(capsys, *command, 9000, "--grid", "model.hidden=8,many", status=2)


def test_every_preset_is_listed_with_what_to_expect(capsys):
    output = output_of(capsys, "presets")
    assert output.count("Expect: ") == len(presets()) and "#" not in output


@pytest.mark.slow
def test_a_run_starts_from_anothers_weights(cartpole, tmp_path):
    result = muzero.train(init_from=cartpole, run_dir=tmp_path / "a", num_actors=0, max_env_steps=8)
    state = Checkpoints(tmp_path / "a").latest().state["learner"]
    for copy in ("model", "target"):
        np.testing.assert_equal(state[copy], Checkpoints(cartpole).best().state["learner"]["model"])
    assert (result.env_steps, state["step"]) == (8, 0)
    with pytest.raises(muzero.InputError, match="do not fit"):
        muzero.train("Acrobot-v1", init_from=cartpole, run_dir=tmp_path / "b", num_actors=0)
    assert not (tmp_path / "b").exists()


@pytest.mark.slow
def test_debug_logs_histograms_and_profile_names_the_bottleneck(tmp_path, capsys):
    options = ["--env", "cartpole", "--num-actors", 0, "--max-env-steps", 1200, "--run-dir", tmp_path]
    options += ["--env.max-episode-steps", 30]  # or a quick learner's long evaluations would be the most work
    output = output_of(capsys, "train", *options, "--debug", "--profile", "--learner.steps-per-update", 2)
    assert "Bottleneck: learner" in output and all(
        part in output for part in ("env ", "tree ", "network ", "waiting ")
    )
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert {"weights/policy.weight", "gradients/policy.weight"} <= set(board.Tags()["histograms"])
    assert board.Histograms("self_play/actions")[0].histogram_value.num == 16 * 8


def test_a_factory_and_a_callback(tmp_path):
    lines = []
    muzero.train(
        lambda: toys.Steady(4), run_dir=tmp_path, num_actors=0, max_env_steps=600, callback=lines.append
    )
    assert lines == metrics(tmp_path) and muzero.evaluate(tmp_path, 2).mean_return == 4
    importing.factories.clear()  # as in another process
    with pytest.raises(muzero.InputError, match="Pass that again"):
        muzero.evaluate(tmp_path)
    assert muzero.evaluate(tmp_path, 2, env=lambda: toys.Steady(5)).mean_return == 5
    assert muzero.train(lambda: toys.Steady(4), resume=tmp_path, max_env_steps=700).env_steps == 700
    muzero.train(toys.Steady, run_dir=tmp_path / "named", num_actors=0, max_env_steps=1)
    assert (
        summary(tmp_path / "named")["best_return"] == 3
        and 'id = "tests.toys:Steady"' in (tmp_path / "named/config.toml").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "command", "extra"),
    [
        ("matplotlib", "report", "report"),
        ("onnxscript", "export --out x", "export"),
        ("imageio_ffmpeg", "play --out x.mp4", "video"),
        ("pygame", "play --out x.gif", "video"),
    ],
)
def test_a_missing_extra_gives_the_install_command(cartpole, tmp_path, module, command, extra):
    program = f"import sys; sys.modules['{module}'] = None; import muzero.cli; sys.exit(muzero.cli.main())"
    arguments = [sys.executable, "-c", program, *command.split(), cartpole]
    result = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and f"[{extra}]'" in result.stderr and "Traceback" not in result.stderr


def test_weights_keep_the_observation_range_they_learned_with(tmp_path):
    common = {"num_actors": 0, "algorithm": "a2c", "max_env_steps": 600}
    muzero.train("cartpole", run_dir=tmp_path / "a", **common, **{"env.observation_range": (-100, 100)})
    muzero.train("cartpole", run_dir=tmp_path / "b", init_from=tmp_path / "a", **common)
    assert muzero.load(tmp_path / "b", "latest").weights.arrays["standardise.gain"] == pytest.approx(
        [0.01] * 4
    )
    with pytest.raises(muzero.InputError, match="observation_range"):
        muzero.train(
            init_from=tmp_path / "a", run_dir=tmp_path / "c", **common, **{"env.observation_range": None}
        )


@pytest.mark.parametrize(
    ("names", "typed", "expected"),
    [(["bxc3", "Bxc3"], "BXC3\nbxc3", 0), (["1", "2"], "0\n1", 0), (["a", "b"], "1", 1)],
)
def test_a_typed_move_is_never_taken_for_another(monkeypatch, names, typed, expected):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    game, state = (
        mock.Mock(move_text=lambda _, action: names[action], legal_actions=lambda _: [0, 1]),
        None,
    )
    assert terminal_game.ask(game, state) == expected and not sys.stdin.read()


def test_seeds_of_a_lambda_share_a_report_that_needs_no_pictures(tmp_path):
    class Blank(toys.Steady):
        metadata = {"render_modes": ["rgb_array"], "render_fps": None}  # noqa: RUF012

        def render(self):
            return None

    runs = [tmp_path / str(seed) for seed in (0, 1)]
    for seed, run in enumerate(runs):
        muzero.train(lambda **_: Blank(), run_dir=run, seed=seed, num_actors=0, max_env_steps=9)
    text = Page(muzero.write_report(*runs, out=tmp_path)).text
    assert "(2 runs)" in text and "not a picture" in text and "Return 3 in 3 moves" in text
