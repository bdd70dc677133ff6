"""What an agent makes of one position."""

from typing import Any, NamedTuple

import numpy as np

from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import Branch, last_tree, root_priors
from muzero.agents.protocol import Policy
from muzero.envs.game_env import GameEnv, after
from muzero.envs.protocol import Env
from muzero.errors import InputError
from muzero.ops.seats import own
from muzero.records import Array, Positions


class Analysis(NamedTuple):
    """Each array has an entry for every action. Values are for the player to move."""

    policy: Array  # as search has improved it
    q: Array  # -inf if illegal. An action with no visits has the position's value
    visits: Array
    value: float
    line: list[Any]  # the best action, and the play that search expects to follow
    prior: Array  # the network's policy, with no search


def analysis_of(policy: Policy, positions: Positions, env: Env) -> Analysis:
    """`positions` has one row."""
    actions, legal = env.spec.num_actions, positions.legal[0]
    if env.spec.action_shape or (isinstance(policy, SearchPolicy) and policy.transitions.width < actions):
        raise InputError("analyse() needs Discrete actions, and a search that weighs them all.")
    result = policy.decide(positions)
    value, best = own(result.value).item(), result.action.item()
    if not isinstance(policy, SearchPolicy):
        q = np.where(legal, np.float32(value), -np.inf)
        return Analysis(
            result.policy[0], q, np.zeros(actions, np.int32), value, [env.native(best)], result.policy[0]
        )
    q = np.where(legal, policy.search.roots.q[0, :actions], -np.inf)
    state = positions.states[0] if positions.states else None
    line = list(map(env.native, _line(last_tree(policy), best, env, state)))
    return Analysis(result.policy[0], q, result.visits[0], value, line, root_priors(policy, positions)[0])


def _line(branch: Branch, action: int, env: Env, state: Any) -> list[int]:
    """It ends at chance, and where a learned model would go past the rules or the end."""
    line = [action]
    while followed := [child for child in branch.children if child.edge == line[-1]]:
        (branch,) = followed
        if branch.is_chance or not branch.children:
            break
        reply = branch.best.edge
        if isinstance(env, GameEnv):
            if state is None or env.why_unplannable:
                break
            state = after(state, line[-1])
            if state.is_terminal() or state.is_chance_node() or reply not in env.legal_actions(state):
                break
        line.append(reply)
    return line
