"""Users' own bots: opponents in games, and baselines for one player."""

import json
import random
import shutil
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import muzero
from muzero.cli import main
from muzero.config.layers import Layer, as_layer, stack
from muzero.envs import protocol
from muzero.envs.actions import Decoder
from muzero.envs.team_batch import make_batch
from muzero.jobs.work import finish
from muzero.monitoring.text import describe
from muzero.records import SearchResult
from muzero.runs.checkpoints import Checkpoints
from muzero.runs.trust import SIGNATURE
from muzero.workers import scoring
from tests import games
from tests.helpers import ROOT, metrics, setup_of, summary

GAMES = ROOT / "tests/games.py"


@pytest.fixture(scope="module")
def duel(tmp_path_factory):
    path = tmp_path_factory.mktemp("duel")
    options = [
        "--num-actors",
        "0",
        "--max-env-steps",
        "3000",
        "--algorithm",
        "alphazero",
        "--run-dir",
        str(path),
    ]
    options += ["--evaluation.episodes", "4", "--evaluation.opponents", f"{GAMES}:modulo_four", "random"]
    assert main(["train", "--env", f"{GAMES}:Duel", *options]) == 0
    return path


@pytest.mark.slow
def test_a_bot_is_an_opponent_in_training_evaluation_and_elo(duel, capsys):
    assert summary(duel)["best_scores"].keys() == {"games.py:modulo_four", "random"}
    scores = [
        muzero.evaluate(duel, 40, opponent=each)
        for each in (games.modulo_four, f"{GAMES}:modulo_four", games.meddler)
    ]
    assert scores[0] == scores[1] == scores[2] and scores[0].wins <= 20
    capsys.readouterr()
    assert main(["evaluate", str(duel), "--elo", "--opponent", f"{GAMES}:modulo_four", "--json"]) == 0
    bot = json.loads(capsys.readouterr().out)[-1]
    assert bot["checkpoint"] == "games.py:modulo_four" and 0 < bot["low"] < bot["elo"] < bot["high"]


@pytest.mark.slow
def test_a_bot_with_no_randomness_does_not_repeat_one_game(duel):
    seen = set()
    muzero.evaluate(duel, 40, opponent=lambda state: seen.add((state.turn, state.left)) or 0)
    assert {left for turn, left in seen if turn == 1} == {7, 8, 9}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bot", "words"),
    [
        (games.cheat, "gave 7, which is not among the legal actions"),
        (lambda state: None, "gave None"),
        (lambda state: 1 / 0, "raised ZeroDivisionError"),
        (f"{GAMES}:modulo_for", "Did you mean 'modulo_four'"),
    ],
)
def test_a_faulty_bot_is_named_before_anything_starts(duel, tmp_path, bot, words):
    with pytest.raises(muzero.InputError, match=words):
        muzero.train(games.Duel, run_dir=tmp_path / "run", num_actors=0, evaluation={"opponents": [bot]})
    assert not (tmp_path / "run").exists()
    with pytest.raises(muzero.InputError, match=words):
        muzero.evaluate(duel, opponent=bot)


@pytest.mark.slow
def test_a_strangers_bot_is_not_run(duel, tmp_path):
    run = shutil.copytree(duel, tmp_path / "run")
    (run / SIGNATURE).unlink()
    with pytest.raises(muzero.InputError, match=r"modulo_four.*not signed"):
        muzero.train(f"{GAMES}:Duel", resume=run)


@pytest.mark.slow
def test_nor_one_that_passes_for_a_fixed_opponent(duel, tmp_path):
    run, planted = shutil.copytree(duel, tmp_path / "run"), tmp_path / "planted.py"
    planted.write_text("raise SystemExit('it ran')")
    checkpoints = Checkpoints(run)
    best, name = checkpoints.best(), "mcts:/" + "../" * 20 + f"{planted}:bot"
    config = stack(as_layer(best.config), Layer({"evaluation.opponents": [name]}))
    checkpoints.save_best(config, best.spec, best.state)
    with pytest.raises(muzero.InputError, match="not signed"):
        muzero.train(init_from=run, run_dir=tmp_path / "new")


def lean(observation):
    return int(observation[2] + observation[3] > 0)


@pytest.mark.slow
def test_a_baseline_plays_the_agents_own_seeds(cartpole):
    agent = muzero.load(cartpole, early := Checkpoints(cartpole).history()[0])  # whose episodes still differ
    score = muzero.evaluate(
        cartpole, 3, checkpoint=early, opponent=lambda observation: agent.act(observation)
    )
    assert score.baselines == {"lambda": score.mean_return} and len(set(score.returns)) > 1


@pytest.mark.slow
def test_a_baseline_is_logged_and_drawn(tmp_path, capsys):
    evaluation = {"opponents": [lean], "episodes": 2}
    muzero.train("cartpole", run_dir=tmp_path, num_actors=0, max_env_steps=300, evaluation=evaluation)
    assert "test_bots:lean got " in capsys.readouterr().out
    (line,) = [line for line in metrics(tmp_path) if "evaluation/mean_return" in line]
    assert line["evaluation/baseline/tests.test_bots:lean"] > 300 > line["evaluation/mean_return"]
    assert ">tests.test_bots:lean</text>" in muzero.write_report(tmp_path).read_text()
    with pytest.raises(muzero.InputError, match="not in Discrete"):
        setup_of("cartpole", evaluation={"opponents": [f"{GAMES}:cheat"]})


def stay(observation):
    return 0


def test_a_baseline_that_never_ends_scouts_once_and_is_said_to_be_cut(monkeypatch):
    monkeypatch.setattr(protocol, "ENDLESS_STEPS", 5000)
    source = setup_of(Ledge)[2]
    envs, patience = make_batch(source, 2, np.random.default_rng(0), "evaluation"), scoring.Patience()
    agent, steps, scores = SimpleNamespace(decide=jump), [], []
    for _ in range(2):
        work = scoring.play_beside_baselines(agent, envs, [0, 1], ["tests.test_bots:stay"], patience)
        scores.append(finish(work))
        steps.append(envs.steps - sum(steps))
    assert steps == [2 + 5000 + 1000, 2 + 2 * 1000]
    assert "stay got 1,000 on the same seeds, with 4 episodes cut" in describe(scoring.pooled(scores))


def jump(positions):
    return SearchResult(np.ones(len(positions.legal), np.int64), *[None] * 3)


class Ledge(gym.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(50)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, bool(action), False, {}


class Dealt(games.Duel):
    def __init__(self):
        super().__init__(60)
        self.left = random.randrange(5, 30) + np.random.randint(30)


def test_a_deal_in_the_constructor_follows_the_seed_and_leaves_the_callers_generators_alone():
    game = setup_of(Dealt)[2].make()
    draws = []
    for seeds in ([], range(20), range(20)):
        random.seed(0), np.random.seed(0)
        deals = [game.sight(game.new_state(seed), 0) for seed in seeds]
        draws.append((deals, random.random(), np.random.rand()))
    assert draws[1] == draws[2] and draws[0][1:] == draws[1][1:] and len(set(deals)) > 3


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 1], [0, -2]]),
        spaces.MultiBinary(3),
        spaces.Box(np.float32([0, -np.inf, 2]), np.float32([5, 1, 2])),
    ],
)
def test_a_baselines_action_reaches_the_env_as_it_was_given(space):
    decode = Decoder(space)
    space.seed(0)
    for native in (space.sample() for _ in range(20)):
        np.testing.assert_allclose(decode(decode.inverse(native)), native, atol=1e-6)
