"""The package shares a process with its caller's code."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import muzero
from tests.helpers import ROOT, toy
from tests.rays import private_environment


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_threads_get_the_serial_actions(cartpole, frequent_switches):
    agent, observations = muzero.load(cartpole), np.random.default_rng(0).normal(0, 0.1, (1000, 4))
    serial = list(map(agent.act, observations))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(agent.act, observations)) == serial and 200 < sum(serial) < 800
    assert list(map(pickle.loads(pickle.dumps(agent)).act, observations)) == serial  # as processes get it


@pytest.mark.slow
def test_each_thread_may_play_its_own_episodes(tmp_path, frequent_switches):
    settings = {"env.stacked_frames": 3, "env.action_repeat": 2, "max_env_steps": 1500}
    muzero.train("cartpole", run_dir=tmp_path, num_actors=0, **settings)
    episodes = np.random.default_rng(0).normal(0, 0.2, (40, 15, 4))
    with ThreadPoolExecutor(4) as pool:
        agent, *_ = pool.map(muzero.load, [tmp_path] * 4)

        def play(episode):
            agent.reset()
            return list(map(agent.act, episode))

        serial = list(map(play, episodes))
        assert list(pool.map(play, episodes)) == serial and 0.1 < np.mean(serial) < 0.9
    agent.reset()
    with ThreadPoolExecutor(1) as pool:  # a thread that has begun none joins the latest
        assert list(pool.map(agent.act, episodes[0])) == serial[0]


@pytest.mark.slow
@pytest.mark.parametrize(("actors", "flush"), [(0, False), (0, True), (1, False)])
def test_training_leaves_the_process_as_it_was(tmp_path, proxy, actors, flush):
    program = f"""
import os, pickle, random, signal, sys
import numpy as np, torch, muzero
from tests import toys

class Drawing(toys.Counting):
    def pay(self, action):
        return random.random() + np.random.rand()

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return dict(
        python=random.getstate(), numpy=pickle.dumps(np.random.get_state()),
        torch=torch.get_rng_state().tolist(),
        threads=torch.get_num_threads(), denormal=(torch.tensor(1e-37) / 1000).item(), hook=sys.excepthook,
        environment=dict(os.environ), handlers=handlers, wakeup=signal.set_wakeup_fd(-1),
    )

torch.set_num_threads(3)
torch.set_flush_denormal({flush})
before = state()
with torch.no_grad():
    settings = {{"num_actors": {actors}, "max_env_steps": 600, "model.torso": "{toy("torso")}"}}
    muzero.train(Drawing, run_dir="{tmp_path}/run", **settings)
muzero.load("{tmp_path}/run").act([0, 0])
assert not (changed := [name for name, now in state().items() if now != before[name]]), changed
"""
    environment = private_environment(tmp_path, proxy)
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=True, timeout=200)
