"""What share of a GPU, or which one, each actor gets."""

import logging
import math
import os
import time
from typing import NamedTuple

import ray

from muzero.config import Config
from muzero.errors import InputError, RunError
from muzero.runtime.ray.nodes import WAIT_SECONDS, free, live_nodes

_RELEASE_SECONDS = 10  # a job that was just stopped holds its GPUs for a moment
_log = logging.getLogger(__name__)


class Gpu(NamedTuple):
    share: float = 0.0
    device: str | None = None  # one named by the user, on the driver's node


class GpuShares:
    def __init__(self, config: Config, at_home: float) -> None:
        """Raises InputError if they are not to be had. The driver's node has `at_home` GPUs."""
        self._config, self._at_home = config, at_home
        self.players = self._for_role("self_play", config.self_play.gpus, config.num_actors)
        self.learners = self._for_role("learner", self._learner_share(), config.num_learners)
        self._shares = [each.share for each in self.learners + self.players]
        self.wait_seconds = 0.0  # for GPUs that the cluster lacks, or loses
        self.shortage: str | None = None  # in words, while the cluster may yet grow
        if any(self._shares):
            self._require()

    def check_growth(self) -> None:
        """Raise RunError if the cluster has not gained the GPUs that it lacked in the stated time."""
        if self.shortage and time.monotonic() > self._deadline:
            facts, self.shortage = self.shortage, None
            if not fits(self._shares, _by_node()):
                raise RunError(
                    f"{facts} No more came in {self.wait_seconds:g} seconds (cluster.wait_seconds)."
                )

    def _for_role(self, role: str, share: float, count: int) -> list[Gpu]:
        if not (ids := getattr(self._config, role).device_ids):
            return [Gpu(share)] * count
        if max(ids) >= self._at_home:
            raise InputError(
                f"{role}.device_ids asks for GPU {max(ids)}, but this node has {self._at_home:g} GPUs."
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else list(map(str, range(int(self._at_home))))
        return [Gpu(device=names[ids[number % len(ids)]]) for number in range(count)]

    def _learner_share(self) -> float:
        learner, count = self._config.learner, self._config.num_learners
        if learner.gpus or learner.device == "cpu" or learner.device_ids:
            return learner.gpus or 0.0
        taken = [each.share for each in self.players]
        needed = learner.device == "cuda" or learner.backend == "nccl"
        for share in (1.0, math.floor(100 * (free("GPU") - sum(taken)) / count) / 100):
            if 0 < share <= 1 and _are_free([share] * count + taken):
                return share
            if learner.backend == "nccl":
                break
        return float(needed)

    def _require(self) -> None:
        wait, deadline = self._config.cluster.wait_seconds, time.monotonic() + _RELEASE_SECONDS
        self.wait_seconds = WAIT_SECONDS * _may_grow() if wait is None else wait
        asked = " and ".join(
            f"{gpus[0].share:g} GPU for each of {len(gpus)} {role}{'s' * (len(gpus) > 1)}"
            for role, gpus in [("learner", self.learners), ("self-play actor", self.players)]
            if gpus[0].share
        )
        while not _are_free(self._shares):
            has = f"Ray has {sum(_by_node()):g} GPUs, of which {free('GPU'):g} are free"
            facts = f"The run asks for {asked}; {has}."
            if self.wait_seconds:  # actors that cannot be placed are what makes a cluster grow
                _log.warning("%s Waiting up to %g seconds for more.", facts, self.wait_seconds)
                self.shortage, self._deadline = facts, time.monotonic() + self.wait_seconds
                return
            if time.monotonic() > deadline or not fits(self._shares, _by_node()):
                raise InputError(f"{facts} Ask for less, or set cluster.wait_seconds to wait for more.")
            time.sleep(0.5)


def fits(shares: list[float], gpus_by_node: list[float]) -> bool:
    """Whether first fit finds each share a GPU: Ray does not split one across two."""
    room = [min(gpus - whole, 1.0) for gpus in gpus_by_node for whole in range(math.ceil(gpus))]
    for share in filter(None, shares):
        place = next((index for index, left in enumerate(room) if left >= share - 1e-6), None)
        if place is None:
            return False
        room[place] -= share
    return True


def _by_node() -> list[float]:
    return [node.gpus for node in live_nodes().values()]


def _are_free(shares: list[float]) -> bool:
    return fits(shares, _by_node()) and sum(shares) <= free("GPU") + 1e-6


def _may_grow() -> bool:
    """KubeRay and Ray's cluster launcher name each node's type, whether or not they can add more."""
    has_type = ray.remote(num_cpus=0)(lambda: "RAY_NODE_TYPE_NAME" in os.environ)
    return ray.get(has_type.remote())
