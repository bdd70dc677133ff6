"""Other projects' searches over our model's weights. Each gives a function that searches once."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from muzero.accel import plan
from muzero.agents.muzero.model import WorldModel
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, Positions, Weights


def run_in_jax(program: plan.Program, arrays: dict[str, Any], source: Any, action: Any) -> tuple[Any, Any]:
    import jax
    import jax.numpy as jnp

    count, values = len(source), {program.source.buffer: source}
    for op in program.operations:
        x, *other = [values[each.buffer].reshape(count, *each.shape) for each in op.inputs] or [None]
        first, second = [*(arrays[name] for name in op.parameters), None, None][:2]
        if op.window:
            _, stride, padding = op.window
            layout = ("NHWC", "HWIO", "NHWC")
            y = jax.lax.conv_general_dilated(
                x, first, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout
            )
            y += second
        elif op.code == plan.MATMUL:
            y = x @ first + second
        elif op.code == plan.ADD:
            y = x + other[0]
        elif op.code == plan.NORMALISE:
            y = jax.nn.standardize(x, epsilon=op.constant)
        elif op.code == plan.EMBED:
            y = first[action + 1]
        elif op.code == plan.STANDARDISE:
            y = jnp.clip((x - first) * second, -op.constant, op.constant)
        elif op.code == plan.EXPECT:
            y = jax.nn.softmax(x) @ first[:, None]
        elif op.code == plan.FILL:
            y = jnp.full((count, 1), op.constant)
        else:
            y = jnp.concatenate([values[op.output.buffer], x], -1) if op.column else x
        is_rectified = op.code in (plan.MATMUL, plan.WINOGRAD, plan.ADD) and op.constant == 0
        values[op.output.buffer] = jax.nn.relu(y) if is_rectified else y
    return values[program.state.buffer].reshape(count, -1), values[program.outputs.buffer]


def mctx_search(
    rule: str, weights: Weights, positions: Positions, simulations: int, expected_root: Array
) -> Callable[[], object]:
    """The network and the search are one jitted function, with the weights already on the device."""
    import jax
    import mctx

    def transposed(name: str, array: Array) -> Array:
        return (
            array
            if not name.endswith("weight")
            else array.T
            if array.ndim == 2
            else array.transpose(2, 3, 1, 0)
        )

    arrays = {name: jax.numpy.asarray(transposed(name, array)) for name, array in weights.arrays.items()}
    root = run_in_jax(weights.plan.initial, arrays, positions.observation, None)[1]
    np.testing.assert_allclose(root, expected_root, atol=0.05)

    def step(arrays: Any, _: Any, action: Any, state: Any) -> Any:
        state, out = run_in_jax(weights.plan.recurrent, arrays, state, action)
        columns = {"reward": out[:, REWARD], "discount": out[:, DISCOUNT], "value": out[:, VALUE]}
        return mctx.RecurrentFnOutput(prior_logits=out[:, LOGITS:], **columns), state

    @jax.jit
    def search(arrays: Any, key: Any, observation: Any, illegal: Any) -> Any:
        state, out = run_in_jax(weights.plan.initial, arrays, observation, None)
        root = mctx.RootFnOutput(prior_logits=out[:, LOGITS:], value=out[:, VALUE], embedding=state)
        policy = mctx.muzero_policy if rule == "puct" else mctx.gumbel_muzero_policy
        result = policy(arrays, key, root, step, simulations, illegal)
        return result.action, result.action_weights

    key = jax.random.key(0)
    return lambda: jax.device_get(search(arrays, key, positions.observation, ~positions.legal))


def lightzero_search(
    folder: Path, rule: str, model: WorldModel, positions: Positions, simulations: int
) -> Callable[[], object]:
    """Its C++ tree and eager torch, in a loop with less overhead than its own."""
    name = "mz_tree" if rule == "puct" else "gmz_tree"
    spec = importlib.util.spec_from_file_location(name, next(folder.glob(f"lzero/mcts/ctree/*/{name}.*")))
    assert spec and spec.loader
    tree = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(tree)
    count, actions = positions.legal.shape
    rng, discount = np.random.default_rng(0), 0.99

    @torch.inference_mode()
    def search() -> object:
        state, out = model.initial(torch.tensor(positions.observation), torch.tensor(positions.past_actions))
        states = state.new_empty(simulations + 1, *state.shape)
        states[0], players = state, [-1] * count
        roots, bounds = tree.Roots(count, [list(range(actions))] * count), tree.MinMaxStatsList(count)
        bounds.set_delta(0.01)
        noise = rng.dirichlet([0.3] * actions, count).tolist()
        values = [] if rule == "puct" else [out[:, VALUE].tolist()]
        roots.prepare(0.25, noise, [0.0] * count, *values, out[:, LOGITS:].tolist(), players)
        options = (
            (19652, 1.25, discount, bounds) if rule == "puct" else (simulations, min(actions, 16), discount)
        )
        for node in range(1, simulations + 1):
            path = tree.ResultsWrapper(num=count)
            parents, trees, chosen, turns = tree.batch_traverse(roots, *options, path, players)
            picks = torch.from_numpy(np.array([parents, trees, chosen]))
            states[node], out = model.recurrent(states[picks[0], picks[1]], picks[2][:, None])
            columns = out[:, REWARD].tolist(), out[:, VALUE].tolist(), out[:, LOGITS:].tolist()
            back_up = tree.batch_backpropagate if rule == "puct" else tree.batch_back_propagate
            back_up(node, discount, *columns, bounds, path, turns)
        return roots.get_distributions()

    return search
