"""Search over your own model, in numpy or torch. docs/search.md is the manual.

Shapes: B roots, A actions, N nodes. With S seats, each value, reward and discount is [B, S].
"""

import contextlib
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from muzero.config.settings import SearchSettings
from muzero.errors import InputError, suggest
from muzero.ops.seats import by_seat, own
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array
from muzero.search.policies import Exploration
from muzero.search.search import Search


class Root(NamedTuple):
    """Where each search starts."""

    prior_logits: Any  # [B, A]
    value: Any  # [B] for the player to move
    state: Any  # arrays or tensors [B, ...], alone or nested in dicts, tuples and lists
    legal: Any = None  # bool [B, A]; None allows every action


class Step(NamedTuple):
    """Where an action leads. Any of the first four may be one number for the whole batch."""

    reward: Any  # [B] for the player who moved
    discount: Any  # [B] negative if the turn passes to the opponent, and zero if the episode ends
    prior_logits: Any  # [B, A]
    value: Any  # [B] for the player to move next
    state: Any  # nested and shaped like the root's
    legal: Any = None  # bool [B, A]


class Plan(NamedTuple):
    """Tensors on the device of the root's logits if those are a tensor, and otherwise arrays."""

    action: Any  # int64 [B]
    action_weights: Any  # float32 [B, A] the policy target
    value: Any  # float32 [B]
    q: Any  # float32 [B, A] completed Q: an action with no visits has the root's mixed value
    visits: Any  # int32 [B, A]


def plan(
    root: Root,
    step: Callable[[Any, Any], Step],
    *,
    seed: int | np.random.Generator | None = None,
    temperature: float = 1.0,
    value_range: float = 0.0,
    **settings: Any,
) -> Plan:
    """Search from B roots at once. Each simulation calls `step(state, action)` once, on a batch of B.

    With a `seed`, search explores at this `temperature`; without one, nothing is random. `settings` are those
    of the `search` section, such as `rule` and `simulations`. `value_range` is the size of the largest value
    that the model can give, of which `min_value_range` is a share.
    """
    chosen = _settings(settings)
    for name, number in (("temperature", temperature), ("value_range", value_range)):
        if not 0 <= number < math.inf:
            raise InputError(f"{name} is {number}, but must be finite and at least 0.")
    explore = None if seed is None else Exploration(np.random.default_rng(seed), temperature)
    torch = sys.modules.get("torch")
    with torch.no_grad() if torch else contextlib.nullcontext():
        model = _Model(root, step, chosen.simulations)
        search = Search(chosen, chosen.simulations, model.legal.shape[1], model.seats)
        result = search.run(model.root, model.legal, model.expand, explore, value_range)
    found = result.action, result.policy, result.value, search.roots.q, result.visits
    return Plan(*map(model.for_user, found))


def _settings(given: dict[str, Any]) -> SearchSettings:
    known = SearchSettings.model_fields.keys() - {
        "candidates",
        "proofs",
        "reuse",
        "outcomes",
    }  # these are the model's
    for name in given.keys() - known:
        raise InputError(f"plan has no setting '{name}'.{suggest(name, known)}")
    try:
        settings = SearchSettings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise InputError(f"{name} is {given[name]!r}. {problem['msg']}.") from None
    if settings.value_bounds and settings.value_bounds[0] >= settings.value_bounds[1]:
        raise InputError(
            f"value_bounds is {settings.value_bounds}, but must be the lowest and then the highest."
        )
    return settings


class _Model:
    """A root and a step function as the loop's callback. It keeps every node's state."""

    def __init__(self, root: Root, step: Callable[[Any, Any], Step], simulations: int) -> None:
        if not isinstance(root, Root):
            raise InputError(f"root must be a muzero.search.Root, not {type(root).__name__}.")
        self._shape = shape = _to_numpy(root.prior_logits, "root.prior_logits").shape
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"root.prior_logits has shape {shape}, but must be [roots, actions].")
        self._step, self._trees = step, np.arange(shape[0])
        self._device = root.prior_logits.device if _is_tensor(root.prior_logits) else None
        self._ended = np.zeros((simulations + 1, shape[0]), bool)  # [N, B] at or past an episode's end
        self._states = _map(self._allocate, "root.state", root.state, root.state)  # a nest of [N, B, ...]

        values = _to_numpy(root.value, "root.value")
        self.seats = values.shape[1] if values.ndim == 2 and values.shape[1] > 1 else 0
        self._logits = slice(LOGITS, LOGITS + shape[1])
        self.root = np.zeros((shape[0], self._logits.stop + 3 * self.seats), np.float32)
        self._write(self.root, VALUE, values, "root.value")
        logits = self._masked_logits(root, "root.")
        self.legal = logits > -np.inf
        if not self.legal.any(1).all():
            raise InputError(f"Root {self.legal.any(1).argmin()} has no legal action.")
        self.root[:, self._logits] = np.where(self.legal, logits, 0)

    def for_user(self, array: Array) -> Any:
        """A copy, since the tree goes on using its own."""
        if self._device is None:
            return array.copy()
        return sys.modules["torch"].tensor(array, device=self._device)

    def expand(self, parents: Array, actions: Array, node: int) -> Array:
        state = _map(lambda name, nodes, _: nodes[parents, self._trees], "state", self._states, self._states)
        step = self._step(state, self.for_user(actions))
        if not isinstance(step, Step):
            raise InputError(f"step must return a muzero.search.Step, not {type(step).__name__}.")
        self._states = _map(
            lambda name, nodes, leaf: _stored(name, nodes, node, leaf),
            "step's state",
            self._states,
            step.state,
        )
        outputs = np.empty_like(self.root)
        self._write(outputs, REWARD, step.reward, "step's reward")
        discounts = self._write(outputs, DISCOUNT, step.discount, "step's discount")
        self._write(outputs, VALUE, step.value, "step's value")
        outputs[:, self._logits] = logits = self._masked_logits(step, "step's ")
        self._ended[node] = self._ended[parents, self._trees] | (
            ~discounts.any(1) if self.seats else discounts == 0
        )
        if (stuck := logits.max(1) == -np.inf).any():
            if not self._ended[node, stuck].all():
                raise InputError(
                    "step gave a state with no legal action. If the episode ends there, give discount 0."
                )
            outputs[stuck, self._logits] = 0  # every simulation must add a node, even past the end
        return outputs

    def _allocate(self, name: str, leaf: Any, _: Any) -> Any:
        leaf, (nodes, trees) = _as_leaf(leaf, name), self._ended.shape
        if tuple(leaf.shape[:1]) != (trees,):
            raise InputError(
                f"{name} has shape {tuple(leaf.shape)}, but needs a row for each of {trees} roots."
            )
        shape = (nodes, *leaf.shape)
        storage = leaf.new_empty(shape) if _is_tensor(leaf) else np.zeros(shape, leaf.dtype)
        storage[0] = leaf
        return storage

    def _write(self, outputs: Array, field: int, values: Any, name: str) -> Array:
        trees, seats = len(outputs), self.seats
        numbers = _shaped(values, name, (trees, seats) if seats else (trees,))
        if not np.isfinite(numbers).all():
            raise InputError(f"{name} is not finite in row {np.argwhere(~np.isfinite(numbers))[0, 0]}.")
        outputs[:, field] = own(numbers)
        if seats:
            by_seat(outputs, self._shape[1], seats)[:, field] = numbers
        return numbers

    def _masked_logits(self, source: Root | Step, owner: str) -> Array:
        logits = _shaped(source.prior_logits, f"{owner}prior_logits", self._shape)
        if source.legal is not None:
            logits = np.where(_shaped(source.legal, f"{owner}legal", self._shape), logits, -np.inf)
        if not logits.max() < np.inf:  # -inf is a mask
            raise InputError(f"{owner}prior_logits is not finite in row {(logits < np.inf).all(1).argmin()}.")
        return logits


def _is_tensor(value: Any) -> bool:
    """Whoever has a tensor has imported torch, so search need not."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _to_numpy(values: Any, name: str) -> Array:
    if _is_tensor(values):
        return values.detach().float().cpu().numpy()
    if values is not None:  # numpy would read it as NaN
        with contextlib.suppress(TypeError, ValueError):
            return np.asarray(values, np.float32)
    raise InputError(f"{name} must be an array or a tensor of numbers, not {type(values).__name__}.")


def _shaped(values: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = _to_numpy(values, name)
    if array.shape == shape:
        return array
    if array.ndim:
        raise InputError(f"{name} has shape {array.shape}, but must have {shape}.")
    return np.full(shape, array)


def _as_leaf(leaf: Any, name: str) -> Any:
    if _is_tensor(leaf):
        return leaf
    if not hasattr(leaf, "__array__"):
        raise InputError(
            f"{name} must be an array or a tensor, or a dict, tuple or list of them, "
            f"not {type(leaf).__name__}. Other objects can go in an array of dtype object."
        )
    return np.asarray(leaf)


def _stored(name: str, nodes: Any, node: int, leaf: Any) -> Any:
    """`nodes` [N, B, ...] with `leaf` at `node`, in a wider dtype if it needs one."""
    leaf, is_tensor = _as_leaf(leaf, name), _is_tensor(nodes)
    if _is_tensor(leaf) != is_tensor:
        raise InputError(f"{name} must be {'a tensor' if is_tensor else 'an array'}, as the root's is.")
    if leaf.shape != nodes.shape[1:]:
        raise InputError(
            f"{name} has shape {tuple(leaf.shape)}, but the root's has {tuple(nodes.shape[1:])}."
        )
    if leaf.dtype != nodes.dtype and is_tensor:
        nodes = nodes.to(sys.modules["torch"].promote_types(nodes.dtype, leaf.dtype))
    elif leaf.dtype != nodes.dtype:
        nodes = nodes.astype(np.promote_types(nodes.dtype, leaf.dtype), copy=False)
    nodes[node] = leaf
    return nodes


def _map(function: Callable[[str, Any, Any], Any], name: str, nest: Any, other: Any) -> Any:
    """A nest like `nest`, of `function(name, leaf, the same leaf of other)`."""
    if nest is None:
        if other is None:
            return None
    elif isinstance(nest, Mapping):
        if isinstance(other, Mapping) and nest.keys() == other.keys():
            return {key: _map(function, f"{name}[{key!r}]", nest[key], other[key]) for key in nest}
    elif isinstance(nest, tuple | list):
        if isinstance(other, tuple | list) and len(nest) == len(other):
            parts = [_map(function, f"{name}[{at}]", *pair) for at, pair in enumerate(zip(nest, other))]
            return getattr(nest, "_make", type(nest))(parts)
    elif not isinstance(other, Mapping | tuple | list):
        return function(name, nest, other)
    raise InputError(f"{name} is not nested like the root's.")
