"""A trained network for a notebook. Of all of `model`, only this reads files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import nn

from model.own_observables import network_of
from model.reference import initial_network
from observables.condition import Condition
from observables.files import condition_file, layout, manifest, user_files
from observables.files.manifest import Entry
from observables.files.relatives import Relatives
from observables.support.errors import UserError
from observables.trajectory import Checkpoint, SeedState, Trajectories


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
    scan: dict[str, float] | None = None,
    trust_code: bool = False,
    root: str | Path = layout.DEFAULT_ROOT,
) -> nn.Module:
    """One seed's network on the CPU, mapping pairs [B, 2] to logits.

    It has its final weights, or those at `step`: 0, or one of the sweep's `snapshots`. Name
    whatever else the sweep has several of. A user's own class is run only if you have submitted
    that very file yourself, or with `trust_code`.
    """
    root = Path(root)
    entry = manifest.read(root, sweep).find(p, fraction, operation, weight_decay, variant, scan)
    condition = entry.condition
    if seed not in range(entry.seeds):
        raise UserError(f"{entry.label} has the seeds 0 to {entry.seeds - 1}, and no seed {seed}")
    allow_own_class(root, condition, trust_code)
    if step == 0:
        return initial_network(condition, seed).eval()
    return network_of(condition, kept_weights(root, entry, seed, step), seed)


def allow_own_class(root: Path, condition: Condition, trust_code: bool) -> None:
    if pointer := condition.model.own_class:
        if not (trust_code or user_files.was_submitted_by_this_user(pointer.digest)):
            raise UserError(
                f"this network is built by code that you did not submit. Read it in "
                f"{layout.user_file(root, pointer.digest)}, and to run it pass trust_code=True, or "
                "--trust-code to a command"
            )
        user_files.load(root, condition)


def kept_weights(root: Path, entry: Entry, seed: int, step: int | None = None) -> Checkpoint:
    """One seed's, at a step or at its end."""
    condition = entry.condition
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
    return checkpoint.only([seed])


def final_weights(root: Path, entry: Entry) -> Iterator[Checkpoint]:
    """Of all a finished condition's seeds. Its own file is read once."""
    condition, left = entry.condition, set(range(entry.seeds))
    path = condition_file.existing(root, condition)
    ends = [
        condition.training.step_of(int(n))
        for n in condition_file.read_scalars(path, condition).logs
    ]
    for each in condition_file.read_checkpoints(path, condition, lambda x: x.step in ends):
        if seeds := [
            seed for seed in each.seeds.tolist() if seed in left and ends[seed] == each.step
        ]:
            left -= set(seeds)
            yield each.only(seeds)
    yield from (kept_weights(root, entry, seed) for seed in sorted(left))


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
