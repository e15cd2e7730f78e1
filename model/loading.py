"""Loading trained networks and their data from a root. No other part of `model` reads files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model import logged_sets, task
from model.ensemble import initial_checkpoint
from model.reference import initial_network, restore_network
from observables.experiment import outside_data
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import condition_file, layout, manifest, trust, user_files
from observables.store.relatives import Relatives
from observables.support.errors import UserError
from observables.trajectory import Checkpoint, SeedState, Trajectories


class Split(NamedTuple):
    """One seed's training and held-out examples, as rows of inputs and then labels."""

    train: Tensor
    test: Tensor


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
    _check_seed(entry, seed)
    allow_own_class(root, condition, trust_code)
    if step == condition.first_step:
        return initial_network(condition, seed).eval()
    kept = KeptWeights(root, entry, [seed], Relatives(root))
    (checkpoint,) = kept.read([(seed, kept.end_of(seed) if step is None else step)])
    return restore_network(condition, checkpoint, seed)


def load_data(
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
) -> Split:
    """Load one seed's training and held-out examples. It takes the arguments of `load`.

    The seed need not have been trained, and none of a user's code runs.

    Args:
        sweep: The sweep's name.
        p: The size, which for the paper's operations is the prime.
        fraction: The training fraction.
        seed: The seed's number, from 0.
        step: It matters only for a generalised start, where a negative step gives the larger
            training set of the first stage.
        operation: The operation, such as "add".
        weight_decay: The weight decay.
        variant: The name of one of the sweep's variants.
        scan: The values of scanned settings, as in `{"model.width": 64}`.
        start: "random" or "generalised".
        trust_code: Has no effect, since a task's examples are stored.
        root: The folder that holds the sweep.

    Returns:
        The named tuple `(train, test)`, of tensors as an observable gets them. Each row holds an
        example's inputs and then its labels. Training labels have any label noise.

    Raises:
        UserError: If there is no such sweep or seed, if not exactly one condition matches, or if a
            user's stored files are lost.
    """
    root = Path(root)
    listed = manifest.read(root, sweep)
    entry = listed.find(p, fraction, operation, weight_decay, variant, scan, start)
    condition = entry.condition
    _check_seed(entry, seed)
    user_files.load(root, condition)
    examples = task.examples(condition)
    train_size, _, _ = condition.stage_at(max(step or 0, condition.first_step)).split_sizes
    train = task.split_order(condition, seed)[:train_size]
    test = logged_sets.whole_sets(condition, seed).test
    return Split(torch.from_numpy(examples[train]), torch.from_numpy(examples[test]))


def _check_seed(entry: Entry, seed: int) -> None:
    if seed not in range(entry.seeds):
        raise UserError(f"{entry.label} has the seeds 0 to {entry.seeds - 1}, and no seed {seed}")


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


class KeptWeights:
    """Finds and reads the weights that are kept of some of a condition's seeds.

    They may lie in a relative's file, because logs can be taken over without their weights.
    """

    def __init__(
        self, root: Path, entry: Entry, seeds: Iterable[int], relatives: Relatives
    ) -> None:
        self._root = root
        self._entry = entry
        condition = entry.condition
        run = condition_file.read_scalars(condition_file.existing(root, condition), condition)
        run = run.grown(entry.seeds)
        self.state = run.state
        self.ends = {
            seed: condition.training.step_of(int(run.logs[seed]))
            for seed in np.flatnonzero(run.state != SeedState.UNFINISHED).tolist()
        }
        """The last step of each seed that has ended."""
        self._holders = {seed: {condition.first_step: condition} for seed in seeds}
        """By seed and step, the condition whose file has the weights."""
        for source in [*relatives.of(condition), condition]:
            self._add_holder(source, run)

    def _add_holder(self, source: Condition, run: Trajectories) -> None:
        path = layout.condition(self._root, source)
        steps = defaultdict(list)
        for listing in condition_file.read_listings(path, source):
            for seed in self._holders.keys() & listing.seeds:
                if listing.step <= self.ends.get(seed, np.inf):
                    steps[seed].append(listing.step)
        stored = run if source == run.condition else condition_file.read_scalars(path, source)
        for seed, held in steps.items():
            if _is_same_run(run, stored, seed):
                self._holders[seed] |= dict.fromkeys(held, source)

    def steps_of(self, seed: int) -> list[int]:
        """List the steps at which a seed's weights can be had, from the untrained ones on."""
        return sorted(self._holders[seed])

    def end_of(self, seed: int) -> int:
        """Return a seed's last step. Raises `UserError` if it is unfinished."""
        if seed not in self.ends:
            raise UserError(
                f"seed {seed} of {self._entry.label} is unfinished; resume it, or give a step"
            )
        return self.ends[seed]

    def read(self, places: Iterable[tuple[int, int]]) -> Iterator[Checkpoint]:
        """Yield the weights of each seed and step once. Raises `UserError` if any were not kept."""
        groups = defaultdict(list)
        for seed, step in places:
            if step not in self._holders[seed]:
                raise UserError(
                    f"seed {seed} of {self._entry.label} has no weights at step {step}, only at "
                    f"{', '.join(map(str, self.steps_of(seed)))}. A run keeps those that `keep` "
                    "and `snapshots` asked for when it was trained, and files of format 1 keep none"
                )
            groups[self._holders[seed][step], step].append(seed)
        for (holder, step), seeds in groups.items():
            yield from self._read_step(holder, step, seeds)

    def _read_step(self, holder: Condition, step: int, seeds: list[int]) -> Iterator[Checkpoint]:
        if step == holder.first_step:  # An untrained network is not stored, but drawn again.
            yield initial_checkpoint(holder, seeds)
            return
        left = set(seeds)
        path = layout.condition(self._root, holder)
        checkpoints = condition_file.read_checkpoints(
            path, holder, lambda kept: kept.step == step and not left.isdisjoint(kept.seeds)
        )
        for checkpoint in checkpoints:
            # A last step that is also a snapshot is stored twice.
            if held := left.intersection(checkpoint.seeds.tolist()):
                left -= held
                yield checkpoint.only(held)
        if left:
            raise UserError(f"a task has just saved {holder.label} past step {step}; try again")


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
