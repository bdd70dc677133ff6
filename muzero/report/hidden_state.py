"""Whether an env's observations hide part of its state, judged from a run's replay.

Two small networks predict each step's reward and change of observation. One sees what the agent sees, and the
other a few earlier steps too. Chance defeats both alike. Only hidden state lets the second do much better.
"""

import itertools

import numpy as np
import torch
from torch import nn

from muzero.ops.actions import choice_counts
from muzero.ops.packing import unpacked
from muzero.records import Array, EnvSpec
from muzero.runs.checkpoints import Saved

_EARLIER_STEPS, _MOST_FEATURES = 4, 512
_FEWEST_STEPS, _MOST_ROWS = 1000, 20_000
# Shares of a target's variance: what the agent's view must leave, and how much of that the past may leave.
_UNEXPLAINED, _STILL_UNEXPLAINED = 0.25, 0.3


def past_predicts_better(saved: Saved) -> bool:
    """False where it cannot be told: with few steps, or large observations."""
    spec, env = saved.spec, saved.config.env
    if not saved.manifest.rows or np.prod(spec.shape) * env.stacked_frames > _MOST_FEATURES:
        return False
    rows = _newest_rows(saved)
    steps = [np.arange(len(rows["id"]))]  # the row that a move led to, and then those before it
    for _ in range(env.history + _EARLIER_STEPS):
        previous = rows["previous"][steps[-1]]
        index = np.searchsorted(rows["id"], previous)
        is_kept = rows["id"][index] == previous
        if len(steps) == 1:
            steps, index, is_kept = [steps[0][is_kept]], index[is_kept], is_kept[is_kept]
        steps.append(np.where(is_kept, index, steps[-1]))
    if len(steps[0]) < _FEWEST_STEPS:
        return False
    pieces = unpacked(np, rows["observation"], spec.parts) if spec.parts else [rows["observation"]]
    numbers = np.column_stack([piece.reshape(len(piece), -1) for piece in pieces]).astype(float)
    frames = [numbers[each] for each in steps]
    actions = [_encoded(spec, rows["action"][each]) for each in steps]
    targets = np.column_stack([frames[0] - frames[1], rows["reward"][steps[0]]])
    seen = [*frames[1 : 1 + env.stacked_frames], *actions[: 1 + env.stacked_actions]]
    changes = [later - earlier for later, earlier in itertools.pairwise(frames[1:])]
    alone, with_past = (_unexplained(each, targets) for each in (seen, [*frames[1:], *changes, *actions]))
    return bool(((alone > _UNEXPLAINED) & (with_past < _STILL_UNEXPLAINED * alone.clip(max=1))).any())


def _newest_rows(saved: Saved) -> dict[str, Array]:
    """Of one shard."""
    files = [file for file in saved.manifest.rows if file.shard == saved.manifest.rows[-1].shard]
    end = max(file.end_id for file in files)
    pieces = [saved.piece(file) for file in files if file.end_id > end - _MOST_ROWS]
    newest = np.argsort(np.concatenate([piece["id"] for piece in pieces]))[-_MOST_ROWS:]
    names = "id", "previous", "observation", "action", "reward"
    return {name: np.concatenate([piece[name] for piece in pieces])[newest] for name in names}


def _encoded(spec: EnvSpec, actions: Array) -> Array:
    if spec.controls:
        return actions
    choices = np.arange(min(max(choice_counts(spec)), _MOST_FEATURES))
    return (actions[..., None] == choices).reshape(len(actions), -1)


def _unexplained(columns: list[Array], targets: Array) -> Array:
    """The share of each target's variance that a network leaves, on steps that it did not learn from."""
    inputs, wanted = (
        torch.tensor((each - each.mean(0)) / (each.std(0) + 1e-12)).float()
        for each in (np.column_stack(columns).astype(float), targets)
    )
    held_out = torch.arange(len(inputs)) // 100 % 5 == 0
    learned_from = (~held_out).nonzero()[:, 0]
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        network = nn.Sequential(nn.Linear(inputs.shape[1], 128), nn.ReLU(), nn.Linear(128, wanted.shape[1]))
        optimizer = torch.optim.Adam(network.parameters(), 3e-3)
        for chosen in learned_from[torch.randint(len(learned_from), (600, 128))]:
            optimizer.zero_grad()
            (network(inputs[chosen]) - wanted[chosen]).square().mean().backward()
            optimizer.step()
    return (network(inputs[held_out]).detach() - wanted[held_out]).square().mean(0).numpy()
