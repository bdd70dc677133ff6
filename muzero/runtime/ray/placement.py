"""Which node each actor gets, and the cores that the run holds there."""

import logging
import math
import time
from collections import Counter
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from muzero.config import Config
from muzero.errors import InputError
from muzero.jobs import pulse
from muzero.records import EnvSpec
from muzero.runtime.ray.gpus import GpuShares
from muzero.runtime.ray.nodes import WAIT_SECONDS, free, live_nodes
from muzero.runtime.ray.reservation import Reservation
from muzero.runtime.sizes import refuse_too_large

_GRANT_SECONDS = 3  # for Ray to grant cores that are free
_LOOK_SECONDS = 2
_CROWD = 12  # actors that even the smallest node may hold
_log = logging.getLogger(__name__)


class Seat(NamedTuple):
    cores: int = 0  # that it keeps busy
    gpus: float = 0.0
    device: str | None = None  # a GPU named by the user, on the driver's node


class Placement:
    """Actors themselves reserve no CPU, since eight must be placed on two cores. The run does."""

    def __init__(self, config: Config, spec: EnvSpec, on_cluster: bool) -> None:
        """Raises InputError if the cores, GPUs or memory that the settings ask for are not to be had."""
        self._config, self._nodes, self._looked_at = config, live_nodes(), 0.0
        self._home = ray.get_runtime_context().get_node_id()
        self.gpus = GpuShares(config, self._nodes[self._home].gpus)
        self.players = [Seat(1, *gpu) for gpu in self.gpus.players]
        self.learners = [Seat(config.learner_threads, *gpu) for gpu in self.gpus.learners]
        self.shards = [Seat(1)] * (config.replay_shards if config.replay_shards > 1 else 0)
        self._reservation: Reservation | None = None
        if on_cluster if config.cluster.reserve_cores is None else config.cluster.reserve_cores:
            seats = self.learners + self.shards + self.players
            seats = [seat for seat in seats if not seat.gpus and seat.device is None]
            self._reservation = Reservation(1 + sum(seat.cores for seat in seats))  # replay and evaluation
        try:
            self._await_cores()
            if self._reservation and self._is_short:
                _log.warning(
                    "The run has %d of the %d cores that it asks for, and takes more as they come.",
                    self._cores.total(),
                    self._reservation.wanted,
                )
            if on_cluster and not self.gpus.shortage:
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
        self._nodes, self._looked_at = live_nodes(), time.monotonic()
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
        """Take the cores that have come. Raises RunError if GPUs have not come in time."""
        if self._is_short:
            self.look_again(unless_within=_LOOK_SECONDS)
        self.gpus.check_growth()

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
        wait = WAIT_SECONDS if wait is None else wait
        while True:
            pulse.beat()
            self.look_again()
            held, waited = self._cores.total(), time.monotonic() - started
            if not self._reservation or held == self._reservation.wanted:
                return
            if held and (waited > _GRANT_SECONDS or held >= int(self._offered()) or free("CPU") < 1):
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
