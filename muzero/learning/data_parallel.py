"""Learners that share each batch, through torch.distributed. A lone learner is a group of one."""

import os
import time
from collections.abc import Callable
from typing import Any

import psutil
from torch import Tensor, distributed

from muzero.config import Config

Note = Callable[[str, bytes | None], bytes | None]  # leaves a note for all learners, or reads one


class _Notes(distributed.Store):
    """torch's TCPStore would listen on every interface, with no authentication, and ask DNS about peers."""

    def __init__(self, note: Note) -> None:
        super().__init__()
        self._note = note

    def set(self, key: str, value: Any) -> None:
        self._note(key, value.encode() if isinstance(value, str) else bytes(value))

    def get(self, key: str) -> bytes:
        while (value := self._note(key, None)) is None:
            time.sleep(0.05)
        return value

    def check(self, keys: list[str]) -> bool:
        """NCCL's heartbeat polls this."""
        return all(self._note(key, None) is not None for key in keys)

    def wait(self, keys: list[str], *_: Any) -> None:
        for key in keys:
            self.get(key)


def join_peers(note: Note, own_ip: str, rank: int, config: Config) -> distributed.Store:
    """The caller must keep what this returns."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own_ip for each in addresses):  # the network that Ray uses
            for backend in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{backend}_SOCKET_IFNAME", interface)
    store, count = _Notes(note), config.num_learners
    distributed.init_process_group(config.learner.backend, store=store, rank=rank, world_size=count)
    return store


class Peers:
    def __init__(self) -> None:
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank, self.count = (distributed.get_rank(), distributed.get_world_size()) if joined else (0, 1)

    def shard(self, samples: int) -> slice:
        return slice(samples * self.rank // self.count, samples * (self.rank + 1) // self.count)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def mean(self, shard: Tensor) -> Tensor:
        """Over the first axis, along which the learners share a batch."""
        if self.count == 1:
            return shard.mean(0)
        return self.all_reduce(shard.sum(0)) / self.all_reduce(shard.new_full((), len(shard)))

    def joined(self, shard: Tensor, samples: int) -> Tensor:
        """Every learner's shard of a batch, along the first axis."""
        whole = shard.new_zeros(samples, *shard.shape[1:])
        whole[self.shard(samples)] = shard
        return self.all_reduce(whole)

    def largest(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor
