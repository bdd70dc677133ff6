"""Which node, and what share of a GPU, each actor gets."""

import logging
import math
import os
import time
from typing import Any, NamedTuple

import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated import autoscaler_pb2
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from muzero.config import Config
from muzero.errors import InputError, RunError
from muzero.records import EnvSpec
from muzero.runtime.sizes import refuse_too_large

_LIVE = [getattr(autoscaler_pb2, name) for name in ("RUNNING", "IDLE")]
_AUTOSCALING_SECONDS = 600
_RELEASE_SECONDS = 10  # a job that was just stopped holds its GPUs for a moment
_log = logging.getLogger(__name__)


class Node(NamedTuple):
    id: str
    cpus: float
    gpus: float
    free_gpus: float
    memory: float
    managed: bool  # by KubeRay or Ray's cluster launcher, which can add more like it


class Seat(NamedTuple):
    gpus: float = 0.0
    device: str | None = None  # a GPU named by the user, on the driver's node


class Placement:
    def __init__(self, config: Config, spec: EnvSpec, on_cluster: bool) -> None:
        """Raises InputError if the GPUs or the memory that the settings ask for are not to be had."""
        nodes = _live_nodes()
        self._home = ray.get_runtime_context().get_node_id()
        self._config, self._autoscaling = config, any(node.managed for node in nodes)
        wait = config.cluster.wait_seconds
        self.wait_seconds = _AUTOSCALING_SECONDS * self._autoscaling if wait is None else wait
        self._hosts: dict[str, str] = {}  # the node that each actor was sent to
        home = next(node for node in nodes if node.id == self._home)
        self.players = _seats("self_play", config.self_play.gpus, config.num_actors, config, home)
        self.learners = _seats("learner", self._learner_share(nodes), config.num_learners, config, home)
        self._shortage: tuple[str, list[float], float] | None = None
        self._require_gpus(nodes)
        if on_cluster and not self.wait_seconds:
            refuse_too_large(config, spec, max(node.memory for node in nodes), actors=0)

    def options(self, name: str, seat: Seat, stateful: bool) -> dict[str, Any]:
        """For Ray's `.options`. Actors reserve no CPU, since eight must be placed on two cores."""
        self._hosts.pop(name, None)
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": seat.gpus}
        nodes = _live_nodes()
        # A head that offers no CPUs is not meant for work.
        nodes = [node for node in nodes if node.cpus] or nodes
        if seat.device is not None:
            return options | {"scheduling_strategy": NodeAffinitySchedulingStrategy(self._home, soft=False)}
        if seat.gpus:
            return options
        if stateful:  # together, and beside the driver if it may be: batches and checkpoints are large
            node = max(nodes, key=lambda node: (node.gpus > 0, node.id == self._home, node.memory, node.id))
        else:
            hosts = list(self._hosts.values())
            node = min(nodes, key=lambda node: (hosts.count(node.id) + 1) / max(node.cpus, 1))
        self._hosts[name] = node.id
        # Ray ignores a soft preference of an actor that reserves nothing, and picks a node at random.
        return options | {"scheduling_strategy": NodeAffinitySchedulingStrategy(node.id, soft=False)}

    def check_growth(self) -> None:
        """Raise RunError if the cluster has not gained the GPUs that it lacked in the stated time."""
        if self._shortage and time.monotonic() > self._shortage[2]:
            (facts, shares, _), self._shortage = self._shortage, None
            if not fits(shares, [node.gpus for node in _live_nodes()]):
                raise RunError(
                    f"{facts} No more came in {self.wait_seconds:g} seconds (cluster.wait_seconds)."
                )

    def _learner_share(self, nodes: list[Node]) -> float:
        learner, count = self._config.learner, self._config.num_learners
        if learner.gpus or learner.device == "cpu" or learner.device_ids:
            return learner.gpus or 0.0
        taken = [seat.gpus for seat in self.players]
        needed = learner.device == "cuda" or learner.backend == "nccl"
        spare = sum(node.free_gpus for node in nodes) - sum(taken)
        for share in (1.0, math.floor(100 * spare / count) / 100):
            if 0 < share <= 1 and fits([share] * count + taken, [node.free_gpus for node in nodes]):
                return share
            if learner.backend == "nccl":
                break
        return float(needed)

    def _require_gpus(self, nodes: list[Node]) -> None:
        shares = [seat.gpus for seat in self.learners + self.players]
        deadline = time.monotonic() + _RELEASE_SECONDS
        while not fits(shares, [node.free_gpus for node in nodes]):
            groups = [("learner", self.learners), ("self-play actor", self.players)]
            asked = " and ".join(
                f"{seats[0].gpus:g} GPU for each of {len(seats)} {role}{'s' * (len(seats) > 1)}"
                for role, seats in groups
                if seats[0].gpus
            )
            total, free = (sum(getattr(node, name) for node in nodes) for name in ("gpus", "free_gpus"))
            facts = f"The run asks for {asked}; Ray has {total:g} GPUs, of which {free:g} are free."
            if self.wait_seconds:  # actors that cannot be placed are what makes a cluster grow
                _log.warning("%s Waiting up to %g seconds for more.", facts, self.wait_seconds)
                self._shortage = facts, shares, time.monotonic() + self.wait_seconds
                return
            if time.monotonic() > deadline or not fits(shares, [node.gpus for node in nodes]):
                raise InputError(f"{facts} Ask for less, or set cluster.wait_seconds to wait for more.")
            time.sleep(0.5)
            nodes = _live_nodes()


def fits(shares: list[float], gpus_by_node: list[float]) -> bool:
    """Whether first fit finds each share a GPU: Ray does not split one across two."""
    room = [min(gpus - whole, 1.0) for gpus in gpus_by_node for whole in range(math.ceil(gpus))]
    for share in filter(None, shares):
        place = next((index for index, left in enumerate(room) if left >= share - 1e-6), None)
        if place is None:
            return False
        room[place] -= share
    return True


def _seats(role: str, share: float, count: int, config: Config, home: Node) -> list[Seat]:
    ids = getattr(config, role).device_ids
    if not ids:
        return [Seat(share)] * count
    if max(ids) >= home.gpus:
        raise InputError(f"{role}.device_ids asks for GPU {max(ids)}, but this node has {home.gpus:g} GPUs.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(int(home.gpus))))
    return [Seat(device=names[ids[number % len(ids)]]) for number in range(count)]


def _live_nodes() -> list[Node]:
    worker: Any = ray._private.worker.global_worker
    state = get_cluster_resource_state(worker.gcs_client)
    return [
        Node(
            id=node.node_id.hex(),
            cpus=node.total_resources.get("CPU", 0),
            gpus=node.total_resources.get("GPU", 0),
            free_gpus=node.available_resources.get("GPU", 0),
            memory=sum(node.total_resources.get(name, 0) for name in ("memory", "object_store_memory")),
            managed=bool(node.ray_node_type_name),
        )
        for node in state.node_states
        if node.status in _LIVE
    ]
