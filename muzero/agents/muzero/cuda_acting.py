"""Search on a GPU. Trees and latent states stay there, and all simulations replay as one CUDA graph."""

import warnings
from typing import Any

import numpy as np
import torch
from numba import cuda
from torch import Tensor

from muzero.accel.cuda import Graphed
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.records import Array, EnvSpec, Positions, Weights
from muzero.search import Search, cuda_kernels
from muzero.search.kernels import Roots, allocate_roots
from muzero.search.rules import PER_TREE, Rule
from muzero.search.search import Expand, simulate
from muzero.search.tree import Tree, allocate

warnings.filterwarnings("ignore", "Grid size .* will likely result in GPU under-utilization")


class CudaInference:
    """As Inference, but `expand` takes and gives tensors."""

    memory = None  # a core runs only on the CPU

    def __init__(
        self, config: Config, spec: EnvSpec, weights: Weights, simulations: int, device: str
    ) -> None:
        self.stream = torch.cuda.Stream(device)
        self._device, self._nodes = device, simulations + 1
        with torch.cuda.stream(self.stream):
            self._model = WorldModel(config, spec).to(device).eval().requires_grad_(False)
        self._states_by_size: dict[int, tuple[Tensor, Tensor]] = {}
        self.load(weights)

    def load(self, weights: Weights) -> None:
        with torch.cuda.stream(self.stream):
            self._model.load_arrays(weights.arrays)  # in place, where the graphs read them
        self.value_range = float(weights.arrays["value.limit"])

    def initial(self, positions: Positions) -> Array:
        size = _rounded(len(positions.legal))
        with torch.cuda.stream(self.stream):
            observation = torch.tensor(positions.observation, device=self._device)
            past_actions = torch.tensor(positions.past_actions, device=self._device)
            state, outputs = self._model.initial(observation, past_actions)
            if size not in self._states_by_size:
                states = state.new_zeros(self._nodes, size, *state.shape[1:])
                self._states_by_size[size] = states, torch.arange(size, device=self._device)
            self._states, self._trees = self._states_by_size[size]
            self._states[0, : len(state)] = state
            return outputs.cpu().numpy()

    def expand(self, parents: Any, actions: Any, node: int) -> Any:
        self._states[node], outputs = self._model.recurrent(
            self._states[parents, self._trees], actions[:, None]
        )
        return outputs


class CudaSearch(Search):
    def __init__(self, *arguments: Any, stream: torch.cuda.Stream) -> None:
        super().__init__(*arguments)
        self._stream = stream
        self._forests: dict[int, _Forest] = {}

    def _searched(self, root: Array, rule: Rule, expand: Expand) -> Roots:
        size = _rounded(len(root))
        with torch.cuda.stream(self._stream), cuda.gpus[self._stream.device.index]:
            forest = self._forests.get(size)
            if not forest or forest.scalars != _scalars(rule):  # a graph holds those it was made with
                forest = self._forests[size] = _Forest(size, root, rule, expand, self._seats)
            return forest.search(root, rule)


class _Forest:
    """A fixed number of trees on the GPU. Spare ones search copies of the first roots."""

    def __init__(self, size: int, root: Array, rule: Rule, expand: Expand, seats: int) -> None:
        self._size, self._expand = size, expand
        stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
        self._grid = size // cuda_kernels.TREES_PER_BLOCK, cuda_kernels.TREES_PER_BLOCK, stream
        actions = rule.noise.shape[1]
        tree = allocate(size, rule.due_visits.shape[1], actions, seats)
        self._parents, self._actions = _to_gpu(tree.leaf_parent), _to_gpu(tree.leaf_action)
        self._tree = Tree(*(cuda.to_device(each, stream) for each in tree))._replace(
            leaf_parent=_shared(self._parents), leaf_action=_shared(self._actions)
        )
        self.scalars = _scalars(rule)
        self._root = _to_gpu(self._padded(root))
        self._per_tree = {name: _to_gpu(self._padded(getattr(rule, name))) for name in PER_TREE}
        on_gpu = {name: _shared(tensor) for name, tensor in self._per_tree.items()}
        for name, value in rule._asdict().items():
            if isinstance(value, np.ndarray) and name not in PER_TREE:
                on_gpu[name] = cuda.to_device(value, stream)
        self._rule = rule._replace(**on_gpu)
        self._roots = [_to_gpu(each) for each in allocate_roots(size, actions, seats)]
        self._run = Graphed(self._launch)

    def search(self, root: Array, rule: Rule) -> Roots:
        self._root.copy_(torch.from_numpy(self._padded(root)), non_blocking=True)
        for name, tensor in self._per_tree.items():
            tensor.copy_(torch.from_numpy(self._padded(getattr(rule, name))), non_blocking=True)
        self._run()
        return Roots(*(tensor[: len(root)].cpu().numpy() for tensor in self._roots))

    def _launch(self) -> None:
        def advance(index: int, outputs: Tensor) -> None:
            cuda_kernels.advance[self._grid](self._tree, self._rule, index, _shared(outputs))

        simulations = self._tree.nodes.shape[1] - 1
        simulate(advance, self._expand, self._root, self._parents, self._actions, simulations)
        cuda_kernels.read_roots[self._grid](self._tree, self._rule, Roots(*map(_shared, self._roots)))

    def _padded(self, array: Array) -> Array:
        return np.resize(array, (self._size, *array.shape[1:]))


def _scalars(rule: Rule) -> dict[str, Any]:
    return {name: value for name, value in rule._asdict().items() if not isinstance(value, np.ndarray)}


def _rounded(trees: int) -> int:
    """Few sizes, since each has a graph of its own."""
    return max(1 << (trees - 1).bit_length(), 64)


def _to_gpu(array: Array) -> Tensor:
    return torch.tensor(array, device=torch.cuda.current_stream().device)


def _shared(tensor: Tensor) -> Any:
    return cuda.as_cuda_array(tensor, sync=False)
