"""Loading trained networks from a root. No other part of `model` reads files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import nn

from model.reference import initial_network, restore_network
from observables.experiment import outside_data
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import condition_file, layout, manifest, trust, user_files
from observables.store.relatives import Relatives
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
    start: str | None = None,
    trust_code: bool = False,
    root: str | Path = layout.DEFAULT_ROOT,
) -> nn.Module:
    """Load one seed's network, for use in a notebook or a script.

    `operation`, `weight_decay`, `variant`, `scan` and `start` are needed only where the sweep has
    several conditions at this size and fraction.

    Args:
        sweep: The sweep's name.
        p: The size, which for the paper's operations is the prime.
        fraction: The training fraction.
        seed: The seed's number, from 0.
        step: The step whose weights to load: 0, or one of the sweep's `snapshots`. With None, the
            final weights are loaded. For a generalised start, step 0 is the end of the first stage,
            and must be among the `snapshots` too.
        operation: The operation, such as "add".
        weight_decay: The weight decay.
        variant: The name of one of the sweep's variants.
        scan: The values of scanned settings, as in `{"model.width": 64}`.
        start: "random" or "generalised".
        trust_code: Whether to run a user's own class even though you did not submit that very file,
            and the sweep's `files`, yourself.
        root: The folder that holds the sweep.

    Returns:
        An `nn.Module` on the CPU, in evaluation mode. Calling it maps inputs, such as integer
        pairs [B, 2], to logits [B, classes]. Its `represent` maps them to representations.

    Raises:
        UserError: If there is no such sweep or seed, if not exactly one condition matches, if the
            weights were not kept or cannot be read, if the seed is unfinished and no step is given,
            or if the network's code is not trusted.
    """
    root = Path(root)
    listed = manifest.read(root, sweep)
    entry = listed.find(p, fraction, operation, weight_decay, variant, scan, start)
    condition = entry.condition
    if seed not in range(entry.seeds):
        raise UserError(f"{entry.label} has the seeds 0 to {entry.seeds - 1}, and no seed {seed}")
    allow_own_class(root, condition, trust_code)
    if step == condition.first_step:
        return initial_network(condition, seed).eval()
    return restore_network(condition, kept_weights(root, entry, seed, step), seed)


def allow_own_class(root: Path, condition: Condition, trust_code: bool) -> None:
    """Make a user's class ready to run, or raise `UserError` if its code is not trusted.

    It does nothing for a built-in architecture.
    """
    if pointer := condition.model.own_class:
        if not (trust_code or trust.is_granted(pointer.digest)):
            raise UserError(
                f"this network is built by code that you did not submit. Read it in "
                f"{user_files.place_of(root, pointer.digest)}, and to run it pass "
                "trust_code=True, or --trust-code to a command"
            )
        allow_listed_files(root, condition, trust_code)
        user_files.load(root, condition)
        outside_data.check_listed(condition.files)


def allow_listed_files(root: Path, condition: Condition, trust_code: bool) -> None:
    """Raise `UserError` if the condition has `files` that are not trusted, since they can run."""
    files = condition.files
    if files and not (trust_code or trust.is_granted(files)):
        raise UserError(
            f"this sweep comes with modules or data that you did not submit. They are listed in "
            f"{user_files.place_of(root, files)} and lie beside it. Read them, and to use them "
            "pass trust_code=True, or --trust-code to a command"
        )


def kept_weights(root: Path, entry: Entry, seed: int, step: int | None = None) -> Checkpoint:
    """Load one seed's weights at `step`, or at its end. Raises `UserError` if none were kept."""
    condition = entry.condition
    trajectories = condition_file.read_scalars(condition_file.existing(root, condition), condition)
    trajectories = trajectories.grown(entry.seeds)
    is_finished = trajectories.state[seed] != SeedState.UNFINISHED
    last = condition.training.step_of(int(trajectories.logs[seed])) if is_finished else np.inf
    if step is None and not is_finished:
        raise UserError(f"seed {seed} of {entry.label} is unfinished; resume it, or give a step")
    wanted = last if step is None else step
    holders = _holders(root, trajectories, seed)
    holders = {kept_at: holder for kept_at, holder in holders.items() if kept_at <= last}
    if wanted not in holders:
        raise UserError(
            f"seed {seed} of {entry.label} has no weights at step {wanted}, only at "
            f"{', '.join(map(str, [condition.first_step, *sorted(holders)]))}. A run keeps those "
            "that `keep` and `snapshots` asked for when it was trained, and files of format 1 keep "
            "none"
        )
    holder = holders[wanted]
    path = layout.condition(root, holder)
    checkpoint, *_ = condition_file.read_checkpoints(
        path, holder, lambda kept: kept.step == wanted and seed in kept.seeds
    )
    return checkpoint.only([seed])


def final_weights(root: Path, entry: Entry) -> Iterator[Checkpoint]:
    """Yield the final weights of every seed of a finished condition.

    Those in the condition's own file are read in one pass, and the rest come from its relatives.
    """
    condition = entry.condition
    left = set(range(entry.seeds))
    path = condition_file.existing(root, condition)
    logs = condition_file.read_scalars(path, condition).logs
    ends = [condition.training.step_of(int(count)) for count in logs]
    checkpoints = condition_file.read_checkpoints(path, condition, lambda kept: kept.step in ends)
    for checkpoint in checkpoints:
        held = checkpoint.seeds.tolist()
        seeds = [seed for seed in held if seed in left and ends[seed] == checkpoint.step]
        if seeds:
            left -= set(seeds)
            yield checkpoint.only(seeds)
    for seed in sorted(left):
        yield kept_weights(root, entry, seed)


def _holders(root: Path, trajectories: Trajectories, seed: int) -> dict[float, Condition]:
    """Map each step at which this seed's weights are stored to the condition that stores them.

    That may be a relative, because logs can be taken over without their weights.
    """
    holders: dict[float, Condition] = {}
    for source in [*Relatives(root).of(trajectories.condition), trajectories.condition]:
        path = layout.condition(root, source)
        listings = condition_file.read_listings(path, source)
        steps = [listing.step for listing in listings if seed in listing.seeds]
        if steps and _is_same_run(trajectories, condition_file.read_scalars(path, source), seed):
            holders |= dict.fromkeys(steps, source)
    return holders


def _is_same_run(first: Trajectories, second: Trajectories, seed: int) -> bool:
    """Tell whether two relatives logged the same losses for a seed, at the steps that they share.

    If they were trained separately on different devices, rounding makes them drift apart.
    """
    first_logs = first.of_seed(seed)
    second_logs = second.of_seed(seed)
    _, in_first, in_second = np.intersect1d(
        first_logs["step"], second_logs["step"], return_indices=True
    )
    return np.array_equal(
        first_logs["train_loss"][in_first], second_logs["train_loss"][in_second], equal_nan=True
    )
