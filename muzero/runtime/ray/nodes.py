"""What Ray says of its nodes."""

from collections import Counter
from typing import NamedTuple

import ray

WAIT_SECONDS = 600  # for a cluster to grow, unless cluster.wait_seconds is set


class Node(NamedTuple):
    id: str
    cpus: float
    gpus: float
    memory: float


def live_nodes() -> dict[str, Node]:
    nodes = {each["NodeID"]: Counter(each["Resources"]) for each in ray.nodes() if each["Alive"]}
    return {
        name: Node(name, has["CPU"], has["GPU"], has["memory"] + has["object_store_memory"])
        for name, has in nodes.items()
    }


def free(resource: str) -> float:
    return ray.available_resources().get(resource, 0.0)
