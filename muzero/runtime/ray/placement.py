"""Which node, and what share of a GPU, each actor gets."""

import logging
import math
import os
import time
from collections import Counter
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from muzero.config import Config
from muzero.errors import InputError, RunError
from muzero.jobs import pulse
from muzero.records import EnvSpec
from muzero.runtime.ray.reservation import Reservation
from muzero.runtime.sizes import refuse_too_large

_WAIT_SECONDS = 600
_RELEASE_SECONDS = 10  # a job that was just stopped holds its GPUs for a moment
_GRANT_SECONDS = 3  # for Ray to grant cores that are free
_LOOK_SECONDS = 2
_CROWD = 12  # actors that even the smallest node may hold
_log = logging.getLogger(__name__)


class Node(NamedTuple):
    id: str
    cpus: float
    gpus: float
    memory: float


class Seat(NamedTuple):
    cores: int = 0  # that it keeps busy
    gpus: float = 0.0
    device: str | None = None  # a GPU named by the user, on the driver's node


class Placement:
    """Actors themselves reserve no CPU, since eight must be placed on two cores. The run does."""

    def __init__(self, config: Config, spec: EnvSpec, on_cluster: bool) -> None:
        """Raises InputError if the cores, GPUs or memory that the settings ask for are not to be had."""
        self._config, self._nodes, self._looked_at = config, _live_nodes(), 0.0
        self._home = ray.get_runtime_context().get_node_id()
        home, learner = self._nodes[self._home], config.learner
        self.players = _seats("self_play", Seat(1, config.self_play.gpus), config.num_actors, config, home)
        seat = Seat(learner.threads + config.has_helper, self._learner_share())
        self.learners = _seats("learner", seat, config.num_learners, config, home)
        self.shards = [Seat(1)] * (config.replay_shards if config.replay_shards > 1 else 0)
        self.wait_seconds = 0.0  # for GPUs that the cluster lacks, or loses
        self._shortage: tuple[str, list[float], float] | None = None
        self._require_gpus()
        self._reservation: Reservation | None = None
        if on_cluster if config.cluster.reserve_cores is None else config.cluster.reserve_cores:
            seats = self.learners + self.shards + self.players
            seats = [seat for seat in seats if not seat.gpus and seat.device is None]
            self._reservation = Reservation(1 + sum(seat.cores for seat in seats))  # replay and evaluation
        try:
            self.begin_anew()
            if self._reservation and self._is_short:
                _log.warning(
                    "The run has %d of the %d cores that it asks for, and takes more as they come.",
                    self._cores.total(),
                    self._reservation.wanted,
                )
            if on_cluster and not self._shortage:
                refuse_too_large(config, spec, max(node.memory for node in self._nodes.values()), actors=0)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._reservation:
            self._reservation.release()

    def begin_anew(self) -> None:
        """With no actor placed. Return once the run has a core."""
        self._hosts: dict[str, tuple[str, int]] = {}  # each actor's node, and its cores
        self._load = Counter[str]()
        self._await_cores()
        # Stateful actors stay together, and beside the driver if they may: batches and checkpoints are large.
        has_gpu = bool(self.learners[0].gpus)
        nodes = [node for node in self._nodes.values() if self._cores[node.id] or (has_gpu and node.gpus)]
        self._base = max(
            nodes,
            key=lambda node: (
                node.gpus > 0,
                min(self._cores[node.id], self.learners[0].cores + 1),
                node.id == self._home,
                self._cores[node.id],
                node.memory,
                node.id,
            ),
        ).id

    def look_again(self, unless_within: float = 0) -> None:
        if unless_within and time.monotonic() < self._looked_at + unless_within:
            return
        self._nodes, self._looked_at = _live_nodes(), time.monotonic()
        if self._reservation:
            held = self._reservation.held()
            self._cores = Counter({name: held[name] for name in self._nodes if held[name]})
        else:  # a head that offers no CPUs is not meant for work
            offered = Counter({node.id: math.ceil(node.cpus) for node in self._nodes.values() if node.cpus})
            self._cores = offered or Counter(self._nodes.keys())

    def options(self, name: str, seat: Seat, stateful: bool) -> dict[str, Any]:
        """For Ray's `.options`."""
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": seat.gpus}
        if seat.gpus:
            return options
        node = self._home if seat.device is not None else self._base if stateful else self._least_loaded()
        self._hosts[name] = node, seat.cores
        self._load[node] += seat.cores
        # Ray ignores a soft preference of an actor that reserves nothing, and picks a node at random.
        return options | {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}

    def vacate(self, name: str) -> None:
        if host := self._hosts.pop(name, None):
            self._load[host[0]] -= host[1]

    def has_room(self, seat: Seat) -> bool:
        """Actors may share a core only on a node that the run has to itself."""
        return bool(seat.gpus or seat.device or self._nodes_with_room())

    def has_idle_core(self) -> bool:
        """Beside the one for replay and evaluation."""
        return bool(self._reservation and self._cores - self._load - Counter([self._base]))

    def is_crowded(self, name: str) -> bool:
        node = self._hosts.get(name, ("", 0))[0]
        return not self.players[0].device and self._load[node] > self._cores[node]

    def check_growth(self) -> None:
        """Raise RunError if the cluster has not gained the GPUs that it lacked in the stated time."""
        if self._is_short:
            self.look_again(unless_within=_LOOK_SECONDS)
        if self._shortage and time.monotonic() > self._shortage[2]:
            (facts, shares, _), self._shortage = self._shortage, None
            if not fits(shares, [node.gpus for node in _live_nodes().values()]):
                raise RunError(
                    f"{facts} No more came in {self.wait_seconds:g} seconds (cluster.wait_seconds)."
                )

    @property
    def _is_short(self) -> bool:
        return bool(self._reservation and self._cores.total() < self._reservation.wanted)

    def _nodes_with_room(self) -> list[str]:
        return [
            node
            for node, cores in self._cores.items()
            if self._load[node] < cores
            or not self._is_short
            or (cores >= int(self._nodes[node].cpus) and self._load[node] < max(4 * cores, _CROWD))
        ]

    def _least_loaded(self) -> str:
        nodes = self._nodes_with_room() or list(self._cores)
        return min(
            nodes,
            key=lambda node: ((self._load[node] + 1) / self._cores[node], node == self._base),
            default=self._base,
        )

    def _await_cores(self) -> None:
        started, wait, has_said = time.monotonic(), self._config.cluster.wait_seconds, False
        wait = _WAIT_SECONDS if wait is None else wait
        while True:
            pulse.beat()
            self.look_again()
            held, waited = self._cores.total(), time.monotonic() - started
            if not self._reservation or held == self._reservation.wanted:
                return
            if held and (waited > _GRANT_SECONDS or held >= int(self._offered()) or _free("CPU") < 1):
                return
            if waited > max(wait, _GRANT_SECONDS):
                raise InputError(
                    f"None of the cluster's {self._offered():g} cores came free in {wait:g} seconds "
                    "(cluster.wait_seconds). To share taken ones, set cluster.reserve_cores to false."
                )
            if waited > _GRANT_SECONDS and not has_said:
                has_said = True
                _log.warning("The cluster has no free core. Waiting up to %g seconds for one.", wait)
            time.sleep(0.1)

    def _offered(self) -> float:
        return sum(node.cpus for node in self._nodes.values())

    def _learner_share(self) -> float:
        learner, count = self._config.learner, self._config.num_learners
        if learner.gpus or learner.device == "cpu" or learner.device_ids:
            return learner.gpus or 0.0
        taken = [seat.gpus for seat in self.players]
        needed = learner.device == "cuda" or learner.backend == "nccl"
        for share in (1.0, math.floor(100 * (_free("GPU") - sum(taken)) / count) / 100):
            if 0 < share <= 1 and self._are_free([share] * count + taken):
                return share
            if learner.backend == "nccl":
                break
        return float(needed)

    def _are_free(self, shares: list[float]) -> bool:
        gpus = [node.gpus for node in self._nodes.values()]
        return fits(shares, gpus) and sum(shares) <= _free("GPU") + 1e-6

    def _require_gpus(self) -> None:
        shares = [seat.gpus for seat in self.learners + self.players]
        if not any(shares):
            return
        wait, deadline = self._config.cluster.wait_seconds, time.monotonic() + _RELEASE_SECONDS
        self.wait_seconds = _WAIT_SECONDS * _may_grow() if wait is None else wait
        while not self._are_free(shares):
            groups = [("learner", self.learners), ("self-play actor", self.players)]
            asked = " and ".join(
                f"{seats[0].gpus:g} GPU for each of {len(seats)} {role}{'s' * (len(seats) > 1)}"
                for role, seats in groups
                if seats[0].gpus
            )
            gpus = [node.gpus for node in self._nodes.values()]
            facts = (
                f"The run asks for {asked}; Ray has {sum(gpus):g} GPUs, of which {_free('GPU'):g} are free."
            )
            if self.wait_seconds:  # actors that cannot be placed are what makes a cluster grow
                _log.warning("%s Waiting up to %g seconds for more.", facts, self.wait_seconds)
                self._shortage = facts, shares, time.monotonic() + self.wait_seconds
                return
            if time.monotonic() > deadline or not fits(shares, gpus):
                raise InputError(f"{facts} Ask for less, or set cluster.wait_seconds to wait for more.")
            time.sleep(0.5)
            self._nodes = _live_nodes()


def fits(shares: list[float], gpus_by_node: list[float]) -> bool:
    """Whether first fit finds each share a GPU: Ray does not split one across two."""
    room = [min(gpus - whole, 1.0) for gpus in gpus_by_node for whole in range(math.ceil(gpus))]
    for share in filter(None, shares):
        place = next((index for index, left in enumerate(room) if left >= share - 1e-6), None)
        if place is None:
            return False
        room[place] -= share
    return True


def _seats(role: str, seat: Seat, count: int, config: Config, home: Node) -> list[Seat]:
    ids = getattr(config, role).device_ids
    if not ids:
        return [seat] * count
    if max(ids) >= home.gpus:
        raise InputError(f"{role}.device_ids asks for GPU {max(ids)}, but this node has {home.gpus:g} GPUs.")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else list(map(str, range(int(home.gpus))))
    return [Seat(seat.cores, device=names[ids[number % len(ids)]]) for number in range(count)]


def _live_nodes() -> dict[str, Node]:
    nodes = {each["NodeID"]: Counter(each["Resources"]) for each in ray.nodes() if each["Alive"]}
    return {
        name: Node(name, has["CPU"], has["GPU"], has["memory"] + has["object_store_memory"])
        for name, has in nodes.items()
    }


def _free(resource: str) -> float:
    return ray.available_resources().get(resource, 0.0)


def _may_grow() -> bool:
    """KubeRay and Ray's cluster launcher name each node's type, whether or not they can add more."""
    has_type = ray.remote(num_cpus=0)(lambda: "RAY_NODE_TYPE_NAME" in os.environ)
    return ray.get(has_type.remote())
