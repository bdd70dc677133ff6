"""A run's claim on a cluster's cores.

Each core is a placement group of its own. Those that are granted keep other jobs off, and those that are
pending make an autoscaler add nodes. They end with the driver.
"""

from collections import Counter

from ray.util import placement_group, placement_group_table, remove_placement_group


class Reservation:
    def __init__(self, cores: int) -> None:
        self.wanted = cores
        self._groups = [placement_group([{"CPU": 1}]) for _ in range(cores)]

    def held(self) -> Counter[str]:
        """Cores by node."""
        known = placement_group_table()
        tables = [known.get(group.id.hex(), {}) for group in self._groups]
        return Counter(table["bundles_to_node_id"][0] for table in tables if table.get("state") == "CREATED")

    def release(self) -> None:
        for group in self._groups:
            remove_placement_group(group)
