"""PettingZoo's turn-based envs."""

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.classic.tictactoe import tictactoe

import muzero
from tests.helpers import setup_of

RANDOM = {"evaluation.opponents": ["random"]}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classic.connect_four_v3", "pettingzoo.classic.connect_four_v3"])
def test_connect_four_is_the_game_that_open_spiel_has(name):
    config, spec, source = setup_of(f"pettingzoo:{name}", algorithm="alphazero")
    assert (spec.shape, spec.payoffs, config.model.action_layout) == ((6, 7, 2), "zero-sum", "columns")
    game, reference, rng = source.make(), setup_of("connect4").source.make(), np.random.default_rng(0)
    for _ in range(5):
        state, expected = game.new_state(), reference.new_state()
        while not expected.is_terminal():
            assert (state.current_player(), state.legal_actions()) == (
                expected.current_player(),
                expected.legal_actions(),
            )
            action, state = int(rng.choice(state.legal_actions())), state.clone()
            for each in (state, expected):
                each.apply_action(action)
        assert state.is_terminal() and state.returns() == expected.returns()


@pytest.mark.slow
def test_an_agent_learns_and_plays_in_the_envs_own_loop(tmp_path):
    settings = {"evaluation.episodes": 2, "evaluation.simulations": 16, **RANDOM}
    muzero.train(
        "pettingzoo:classic.tictactoe_v3", run_dir=tmp_path, num_actors=0, max_env_steps=16_000, **settings
    )
    agent, env, rng, returns = muzero.load(tmp_path, "latest"), tictactoe.env(), np.random.default_rng(0), []
    for game in range(200):
        env.reset()
        for name in env.agent_iter():
            observation, reward, terminated, _, info = env.last()
            is_ours = name == env.possible_agents[game % 2]
            returns += [reward] * (is_ours and terminated)
            if terminated:
                env.step(None)
            elif is_ours:
                env.step(agent.act(observation, info) if game % 4 else agent.act(env))
            else:
                env.step(rng.choice(np.flatnonzero(observation["action_mask"])))
    assert np.mean(returns) > 0.6  # the best fixed order of moves gets under 0.5
    assert muzero.evaluate(tmp_path, 20, opponent=lambda env: env.last()[0]["action_mask"].argmax()).wins > 10


class Knockout(AECEnv):
    """Each of three agents draws a secret number. Action 2 stays, for a point; action 1 leaves, with it."""

    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2, start=1)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "a", 0
        self.secrets = dict(zip(self.agents, np.random.default_rng(seed).integers(3, size=3)))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.secrets[agent]

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        assert action in (1, 2)
        self._clear_rewards()
        self.moves, self.terminations[agent] = self.moves + 1, action == 1
        self.rewards[agent] = self.secrets[agent] if action == 1 else 1
        self.truncations = dict.fromkeys(self.agents, self.moves == 6)
        self.agent_selection = self.agents[(self.agents.index(agent) + 1) % len(self.agents)]
        return self._deads_step_first()


def test_agents_may_leave_early_and_keep_secrets():
    _, spec, source = setup_of(Knockout)
    assert (spec.seats, spec.payoffs, spec.has_hidden_information) == (3, "general-sum", True)
    state, movers = source.make().new_state(seed=4), []
    for action in [1, 0, 1, 1, 1, 1]:
        movers.append(state.current_player())
        state.apply_action(action)
    assert movers == [0, 1, 2, 0, 2, 0] and state.is_terminal()
    assert state.returns() == [3, state.env.secrets["b"], 2]
    with pytest.raises(muzero.InputError, match="hidden information"):
        setup_of(Knockout, algorithm="alphazero")
