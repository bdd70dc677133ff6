import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import muzero
from muzero.cli import main
from muzero.config.layers import make_layer, read_layer, stack, to_toml
from muzero.runs.claiming import claim
from muzero.runs.run_dir import default_path
from muzero.runtime.resolve import for_new_run
from tests.helpers import config_of, quirk, setup_of, toy


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    muzero.train("cartpole", run_dir=path, num_actors=0, max_env_steps=600)
    return path


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd):
    """The message for a command that must exit 2, start nothing and change nothing."""

    def contents():
        return {
            path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*") if path.name != ".lock"
        }

    def message(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("muzero.api.training.Driver", None)
        before = contents()
        capfd.readouterr()
        assert main(list(map(str, arguments))) == 2
        assert contents() == before
        (line,) = capfd.readouterr().err.splitlines()
        return line

    return message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "--env"),
        ("--env cartpol", "Did you mean 'cartpole'"),
        ("--env Acrobot-v9", "Did you mean 'Acrobot-v1'"),
        ("--env ALE/Pnog-v5", "Did you mean 'ALE/Pong-v5'"),
        ("--env openspiel:mancla", "Did you mean 'mancala'"),
        ("--env openspiel:connect_four(rws=5)", "rws"),
        ("--env openspiel:kuhn_poker --algorithm alphazero", "hidden information"),
        ("--env openspiel:goofspiel", "take turns"),
        ("--env openspiel:pig(players=3) --algorithm stochastic-muzero", "use muzero or alphazero"),
        ("--env connect4 --model.action-layout cells", "7 actions cannot be numbered by cells"),
        ("--env cartpole --evaluation.opponents random", "your own baselines"),
        ("--env Pendulum-v1 --search.candidates none", "must be sampled"),
        ("--env cartpole --algorithm alphazero --self-play.reanalyse 1", "copies of the env"),
        ("--env cartpole --model.chance-codes 4", "stochastic-muzero"),
        ("--env tictactoe --model.core gru", "model.core is not for"),
        ("--env tictactoe --model.action-values true", "model.action_values is not for"),
        ("--env cartpole --algorithm ppo --learner.averaging 0.1", "not for ppo"),
        ("--env cartpole --record-gradients", "record_gradients is for"),
        ("--env tictactoe --algorithm ppo", "several players"),
        ("--env cartpole --algorithm a2c --self-play.random-moves 0.1", "own policy"),
        ("--env pettingzoo:mpe2.simple_spread_v4 --algorithm muzero", "--algorithm ppo"),
        ("--env pettingzoo:mpe2.simple_adversary_v3 --algorithm ppo", "different spaces"),
        ("--env pettingzoo:mpe2.simple_spread_v4 --env.trained-agents agent_9", "Did you mean"),
        ("--env nowhere.py:Maze", "nowhere.py"),
        ("--env no_module:Maze-v0", "no_module"),
        (f"--env {toy('Countin')}", "Did you mean 'Counting'"),
        (f"--env {toy('Faulty')} --env.kwargs {{at=3}}", "NaN or infinite (random play, env 0, step 3"),
        (f"--env {quirk('OldReset')}", "old Gym API"),
        (f"--env {quirk('OldStep')}", "GymV21CompatibilityV0"),
        (f"--env {quirk('FromGym')}", "`gym` package"),
        (f"--env {quirk('TwoRewards')}", "the reward must be one number"),
        (f"--env {quirk('LateFractions')}", "float64 values that its dtype, uint8, cannot hold"),
        ("--env json:MinAtar/Breakout-v1", "Importing json registered no env 'MinAtar/Breakout-v1'"),
        ("--env cartpole --env.kwargs {colour=1}", "colour"),
        ("--env cartpole --env.kwargs {'size':8}", """as JSON, '{"size": 8}'"""),
        ("--env cartpole --search.simulation 5", "Did you mean '--search.simulations'"),
        ("--env cartpole --simulations 5", "Did you mean '--search.simulations'"),
        ("--env cartpole --search.simulations many", "'many' for search.simulations"),
        ("--env cartpole --search.simulations 2.5", "search.simulations"),
        ("--env cartpole --search.rule gumbal", "Did you mean 'gumbel'"),
        ("--env cartpole --num-actors -1", "greater than or equal to 0"),
        ("--env cartpole --learner.learning-rate nan", "finite"),
        ("--env cartpole --time-zone Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("--env cartpole --search.value-bounds 1,-1", "low value"),
        ("--env cartpole --replay.capacity 100", "replay.warmup_steps"),
        ("--env cartpole --num-actors 3 --self-play.actor-temperatures 1 0.5", "one for each actor"),
        ("--env cartpole --model.kind resnet", "board or image"),
        ("--env cartpole --model.torso tests.toys:Counting", "model.torso"),
        ("--env cartpole --replay.capacity 1e12", "Lower replay.capacity"),
        ("--env cartpole --model.hidden 1e9 --model.latent 1e6", "model.hidden"),
        ("--env cartpole --learner.batch-size 1e10", "Lower learner.batch_size"),
        ("--env cartpole --config missing.toml", "missing.toml"),
        ("--env tictactoe --evaluation.opponents randon", "Did you mean 'random'"),
        ("--env connect4 --evaluation.opponents perfect", "cannot be solved"),
        ("--env cartpole --address ray://head:10001", "HOST:PORT"),
        ("--env cartpole --address 127.0.0.1:0", "No Ray cluster answers"),
        ("--env cartpole --address auto --num-actors 0", "without Ray"),
        ("--env cartpole --num-learners 2 --num-actors 0", "needs Ray"),
        ("--env cartpole --num-actors 3 --self-play.device-ids 0 1", "give 1 or 3"),
        ("--env cartpole --num-actors 0 --learner.device-ids 99", "GPU 99"),
        ("--env cartpole --learner.gpus 1.5", "learner.gpus"),
        ("--env cartpole --resume", "no run named cartpole-TIME"),
        ("--resume nowhere", "holds no run"),
    ],
)
def test_bad_options_are_refused(refusal, arguments, words):
    assert words in refusal("train", *arguments.split())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"[serach]\nrule = 'puct'", "serach"),
        (b"[search]\nsimulatoins = 5", "Did you mean 'search.simulations'"),
        (b"batch_size = 5", "Did you mean 'learner.batch_size'"),
        (b"seed = true", "seed"),
        (b"seed = = 1", "line 1"),
        ("seed = 1".encode("utf-16"), "UTF-8"),
        (b"#" * 2**21, "1 MiB"),
        (b"tags = " + b"[" * 10**5, "Cannot read"),
    ],
    ids=range(8),
)
def test_bad_files_are_refused(refusal, tmp_path, content, words):
    (tmp_path / "my.toml").write_bytes(content)
    message = refusal("train", "--env", "cartpole", "--config", "my.toml")
    assert words in message and "my.toml" in message


def test_a_run_is_never_overwritten(refusal, run):
    assert "--resume" in refusal("train", "--env", "cartpole", "--run-dir", run)
    assert "model.latent cannot change" in refusal("train", "--resume", run, "--model.latent", 8)
    assert "env.id cannot change" in refusal("train", "--resume", run, "--env", "Acrobot-v1")
    assert "conflicts" in refusal("train", "--resume", run, "--run-dir", "other")
    assert "two-player" in refusal("evaluate", run, "--opponent", "random")
    with claim(run, new=False):
        assert "in use" in refusal("train", "--resume", run)
        assert "in use" in refusal("train", "--env", "cartpole", "--run-dir", run)


def test_a_run_with_no_whole_checkpoint_is_refused(refusal, run):
    for path in run.glob("checkpoints/state-*"):
        path.write_bytes(b"")
    assert "state-000002.safetensors does not match its checksum" in refusal("train", "--resume", run)


def test_a_newer_checkpoint_is_refused(refusal, run):
    max((run / "checkpoints").glob("0*.json")).write_text(json.dumps({"format": 99}))
    assert "newer" in refusal("train", "--resume", run)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "CartPole", "algorithm": "PPO", "time_zone": "europe/paris"},
        {"env": "acrobot-V1", "Search": {"Rule": "PUCT"}, "learner.optimizer": "AdamW"},
        {"env": "OpenSpiel:Tic_Tac_Toe", "algorithm": "AlphaZero", "evaluation.opponents": "Random,MCTS:5"},
    ],
)
def test_letter_case_does_not_matter(settings):
    lower = json.loads(
        json.dumps(settings).lower().replace("acrobot", "Acrobot").replace("europe/p", "Europe/P")
    )
    assert for_new_run(make_layer(settings)).config == for_new_run(make_layer(lower)).config


@pytest.mark.parametrize("text", ['{"length": 8}', "{length = 8}", '{ "length" = 8 }'])
def test_env_arguments_are_json_or_toml(text):
    assert config_of(**{"env.kwargs": text}).env.kwargs == {"length": 8}


def test_settings_stack_in_order(tmp_path):
    path = tmp_path / "réglages 1.toml"
    text = 'env = "tictactoe"\r\nmax_env_steps = 1e5\r\nseed = 1\r\n[evaluation]\r\ninterval = 7\r\n'
    path.write_text(text, encoding="utf-8-sig", newline="")
    config = for_new_run(read_layer(path), make_layer({"seed": "2"})).config
    assert (config.seed, config.max_env_steps, config.evaluation.interval) == (2, 100_000, 7)
    assert config.evaluation.opponents == ("every-line",)  # the preset's
    assert config.search.value_bounds == (-1, 1)  # the game's


@pytest.mark.parametrize("name", ["cartpole", "tictactoe", "pong-ram"])
def test_a_runs_config_file_gives_the_same_settings(tmp_path, name):
    config = setup_of(name, target_return=None, tags=['"a" \\ b', "none"]).config
    (tmp_path / "config.toml").write_text(to_toml(config))
    layer = read_layer(tmp_path / "config.toml")
    assert stack(layer) == for_new_run(layer).config == config


def test_runs_are_named_by_env_tags_and_local_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config, now = (
        config_of(tags=["lr/../2", "$(x)"], time_zone="Asia/Tokyo"),
        datetime(2030, 1, 1, 20, tzinfo=UTC),
    )
    path = default_path(config, "ALE/Pong-v5", now)
    assert path.as_posix() == "runs/Pong-v5-lr-2-x-20300102-050000"
    path.mkdir(parents=True)
    assert default_path(config, "ALE/Pong-v5", now).name == f"{path.name}-2"


def test_check_env_describes_a_good_env_and_finds_a_late_fault(refusal, capfd):
    assert main(["check-env", "Taxi-v4"]) == 0
    assert "vector [500]" in capfd.readouterr().out
    assert "step 60" in refusal("check-env", toy("Faulty"))


def test_help_loads_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "muzero", "train", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--search.simulations" in result.stdout
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not imported & {"torch", "ray", "numba", "numpy", "gymnasium"}


def test_a_run_that_lost_its_checkpoints_is_not_started_again(refusal, run):
    for manifest in run.glob("checkpoints/0*.json"):
        manifest.unlink()
    assert "lost its checkpoints" in refusal("train", "--resume", run)


def test_env_arguments_that_a_save_would_change_are_refused():
    with pytest.raises(muzero.InputError, match="lists"):
        setup_of(toy("Counting"), env={"kwargs": {"length": (2, 2)}})
