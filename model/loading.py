"""A trained network for a notebook. Of all of `model`, only this reads files."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from model import network
from model.reference import initial_network
from observables.files import condition_file, layout, manifest
from observables.files.relatives import Relatives
from observables.settings import Condition
from observables.support.errors import UserError
from observables.trajectory import SeedState, Trajectories


def load(
    sweep: str,
    p: int,
    fraction: float,
    seed: int,
    *,
    step: int | None = None,
    operation: str | None = None,
    weight_decay: float | None = None,
    variant: str | None = None,
    root: str | Path = layout.DEFAULT_ROOT,
) -> nn.Module:
    """One seed's network on the CPU, mapping pairs [B, 2] to logits.

    It has its final weights, or those at `step`: 0, or one of the sweep's `snapshots`. Name the
    operation, decay or variant if the sweep has several.
    """
    root = Path(root)
    entry = manifest.read(root, sweep).find(p, fraction, operation, weight_decay, variant)
    condition = entry.condition
    if seed not in range(entry.seeds):
        raise UserError(f"{entry.label} has the seeds 0 to {entry.seeds - 1}, and no seed {seed}")
    net = initial_network(condition, seed).eval()
    if step == 0:
        return net
    run = condition_file.read_scalars(condition_file.existing(root, condition), condition)
    run = run.grown(entry.seeds)
    is_finished = run.state[seed] != SeedState.UNFINISHED
    last = condition.training.step_of(int(run.logs[seed])) if is_finished else np.inf
    if step is None and not is_finished:
        raise UserError(f"seed {seed} of {entry.label} is unfinished; resume it, or give a step")
    wanted = last if step is None else step
    holders = {kept: at for kept, at in _holders(root, run, seed).items() if kept <= last}
    if wanted not in holders:
        raise UserError(
            f"seed {seed} of {entry.label} has no weights at step {wanted}, only at "
            f"{', '.join(map(str, [0, *sorted(holders)]))}. A run keeps those that `keep` and "
            "`snapshots` asked for when it was trained, and files of format 1 keep none"
        )
    holder = holders[wanted]
    checkpoint, *_ = condition_file.read_checkpoints(
        layout.condition(root, holder), holder, lambda x: x.step == wanted and seed in x.seeds
    )
    weights = {name: torch.from_numpy(w) for name, w in checkpoint.only([seed]).weights.items()}
    net.load_state_dict(network.unstack(weights, 0))
    return net


def _holders(root: Path, run: Trajectories, seed: int) -> dict[float, Condition]:
    """By step, whose file has this seed's weights. Logs had from a relative leave them there."""
    holders: dict[float, Condition] = {}
    for source in [*Relatives(root).of(run.condition), run.condition]:
        path = layout.condition(root, source)
        steps = [x.step for x in condition_file.read_listings(path, source) if seed in x.seeds]
        if steps and _is_same_run(run, condition_file.read_scalars(path, source), seed):
            holders |= dict.fromkeys(steps, source)
    return holders


def _is_same_run(ours: Trajectories, theirs: Trajectories, seed: int) -> bool:
    """Trained apart, on other devices, two relatives drift apart by rounding."""
    a, b = ours.of_seed(seed), theirs.of_seed(seed)
    _, in_a, in_b = np.intersect1d(a["step"], b["step"], return_indices=True)
    return np.array_equal(a["train_loss"][in_a], b["train_loss"][in_b], equal_nan=True)
