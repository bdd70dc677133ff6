"""AlphaZero's model of a Gymnasium env: copies of the env itself, valued by the network.

Under chance an action is tried `search.outcomes` times, on the same rolls as its siblings. The tree goes on
from the first outcome alone, and the edge's reward makes up the difference to the mean of them all. So deeper
search adds only what it finds beyond that outcome's value, and none of its luck.
"""

import contextlib

import numpy as np

from muzero.agents.inference import Inference
from muzero.config import Config
from muzero.envs.batch import RAISED, described, gather
from muzero.envs.copying import Copies, Dice, draw_rolls
from muzero.envs.protocol import Step
from muzero.ops import schedules
from muzero.ops.sampling import Stream, draw_seed, make_rng
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, EnvSpec, Positions, Weights


class EnvModel:
    """As `Inference`. Each position's state is its env's adapter, which is left as it was."""

    memory = None

    def __init__(self, network: Inference, config: Config, spec: EnvSpec, training_step: int) -> None:
        self._network, self._spec, self._outcomes = network, spec, config.search.outcomes
        self._learner, self._clip = config.learner, config.env.reward_clip or np.inf
        self._discount = schedules.discount(self._learner, training_step)
        self._dice, self._rng = Dice(), make_rng(config.seed, Stream.SEARCH, training_step)
        self._borrowed = contextlib.ExitStack()

    @property
    def value_range(self) -> float:
        return self._network.value_range

    def load(self, weights: Weights) -> None:
        self._network.load(weights)
        self._discount = schedules.discount(self._learner, weights.training_step)

    def initial(self, positions: Positions) -> Array:
        assert positions.states is not None
        self._copies = [Copies(env, self._dice.stand_in_for) for env in positions.states]
        self._borrowed.enter_context(self._dice.as_globals(draw_seed(self._rng)))
        # By node and tree: the env's state, None past its end; and the depth.
        self._nodes: dict[int, list[tuple[bytes | None, int]]] = {
            0: [(self._borrowed.enter_context(copies), 0) for copies in self._copies]
        }
        self._rolls: list[list[int]] = []  # by depth
        return self._network.initial(positions)

    def give_back(self) -> None:
        """Call once the search is over."""
        self._borrowed.close()

    def expand(self, parents: Array, actions: Array, node: int) -> Array:
        spec, steps, trees = self._spec, list[Step](), []
        moves = actions.astype(spec.action_dtype).reshape(len(parents), *spec.action_shape).tolist()
        self._nodes[node] = [(None, 0)] * len(parents)
        reached = self._nodes[node]
        for tree, (parent, move) in enumerate(zip(parents.tolist(), moves)):
            state, depth = self._nodes[parent][tree]
            if state is not None:
                trees.append(tree)
                reached[tree] = self._try(self._copies[tree], state, move, depth, steps), depth + 1
        outputs = np.zeros((len(parents), LOGITS + spec.policy_size), np.float32)
        if not trees:
            return outputs
        frames, legal = gather([step.view for step in steps], spec)
        goes_on = np.array([not step.terminated for step in steps])
        frames[~goes_on] = 0  # a simulator that blows up may end on NaN
        predicted = self._network.initial(Positions(frames, np.zeros((len(steps), 0), np.int64), legal))
        rewards = np.clip([step.reward for step in steps], -self._clip, self._clip)
        means = (rewards + self._discount * goes_on * predicted[:, VALUE]).reshape(len(trees), -1).mean(1)
        first, legal = predicted[:: self._outcomes], legal[:: self._outcomes]
        is_open = np.array([reached[tree][0] is not None for tree in trees])
        if not spec.action_shape:
            first[:, LOGITS:][~legal & is_open[:, None]] = -np.inf
        first[:, DISCOUNT], first[:, VALUE] = self._discount * is_open, first[:, VALUE] * is_open
        first[:, REWARD] = means - first[:, DISCOUNT] * first[:, VALUE]
        outputs[trees] = first
        return outputs

    def _try(self, copies: Copies, state: bytes, move: object, depth: int, steps: list[Step]) -> bytes | None:
        """Add each outcome to `steps`, and return the state after the first."""
        if depth == len(self._rolls):
            self._rolls.append(draw_rolls(self._rng, self._outcomes))
        following = None
        try:
            for number, roll in enumerate(self._rolls[depth]):
                opened = copies.opened(state)
                self._dice.roll(roll)
                steps.append(step := copies.step(opened, move))
                if not (number or step.terminated or step.truncated):
                    following = copies.state_of(opened)
        except RAISED as error:
            raise described(error, self._spec.name, "a copy, in search") from error
        return following
