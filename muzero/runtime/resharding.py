"""Rewrites a checkpoint for a run that goes on with other shards."""

import logging

from muzero.config import Config
from muzero.ops.sampling import Stream, make_rng
from muzero.runs.checkpoints import Checkpoints, Saved

_log = logging.getLogger(__name__)


def fitted(checkpoints: Checkpoints, saved: Saved, config: Config) -> Saved:
    """As it is, if its shards are those of `config`; or else a new checkpoint after it."""
    replay, capacities = saved.state["replay"], config.shard_capacities
    if not config.searches or capacities == [each["capacity"] for each in replay["shards"]]:
        return saved
    from muzero.replay.resharding import Resharding

    _log.warning(
        "Dealing replay out to new shards: %d, where it had %d.", len(capacities), len(replay["shards"])
    )
    rows = ((file.shard, saved.piece(file)) for file in saved.manifest.rows)
    plan = Resharding(replay["shards"], rows, capacities, config.env.history)

    def state() -> dict[str, object]:
        shards = []
        for number, (size, next_id, capacity) in enumerate(zip(plan.sizes(), plan.next_ids, capacities)):
            rng = make_rng(config.seed, Stream.REPLAY, number, saved.manifest.state.serial)
            shards.append(
                {"size": size, "next_id": next_id, "capacity": capacity, "rng": rng.bit_generator.state}
            )
        return saved.state | {"replay": replay | {"size": sum(plan.sizes()), "shards": shards}}

    files = [*saved.manifest.rows, *saved.manifest.targets]
    rewritten = checkpoints.rewrite(
        saved, plan.pieces((file.shard, saved.piece(file)) for file in files), state
    )
    if (lost := replay["size"] - sum(plan.sizes())) > 0:
        _log.warning(
            "Of replay's %s positions, %s did not fit into them.", f"{replay['size']:,}", f"{lost:,}"
        )
    return rewritten
