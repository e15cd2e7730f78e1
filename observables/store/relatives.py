"""Reusing the training of a condition's relatives.

Relatives have the same `Condition.family`: they differ only in when training ends and in how the
logs are read. So a seed takes the same steps in all of them, and the logs and checkpoints of one
serve the others as far as they go. A seed can go on from a relative's checkpoint if that checkpoint
has the optimiser's state, which `SeedState.keeps_optimiser` decides.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from observables import grokking, spectrum
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import condition_file, fresh, layout
from observables.store.condition_file import INHERITED, Contents, Listing
from observables.store.hdf5 import DamagedFileError
from observables.trajectory import Checkpoint, SeedState, Trajectories


@dataclass(frozen=True)
class Offer:
    """How far the stored training of `source` takes one seed of the condition that is wanted."""

    source: Condition
    logs: int
    state: SeedState
    step: int
    """The step at which the seed ends. If it is unfinished, the step that it can go on from, or 0.
    """

    @property
    def has_ended(self) -> bool:
        return self.state != SeedState.UNFINISHED

    @property
    def rank(self) -> tuple[bool, int, int]:
        """The better offer ranks higher: an ended seed first, then a later step, then more logs."""
        return (True, 0, 0) if self.has_ended else (False, self.step, self.logs)


class Relatives:
    """Finds a condition's relatives in one root, and takes over what they have trained.

    It lists the root's files only once, however many conditions it is asked about.

    `finished_before` counts the seeds of an entry that were once finished. If those are wanted
    again, their file was lost, and with it their weights. So a relative stands in for them only if
    it holds the weights too.
    """

    def __init__(self, root: Path, finished_before: Callable[[Entry], int] = lambda _: 0) -> None:
        self._root = root
        self._finished_before = finished_before
        self._stored: dict[str, list[Condition]] = {}

    @cached_property
    def _paths(self) -> dict[str, list[Path]]:
        """The stored files, by the readable part of their keys, which relatives share."""
        paths = defaultdict(list)
        for path in fresh.find(layout.conditions(self._root), "*.h5"):
            paths[_readable_part(path.stem)].append(path)
        return paths

    def of(self, condition: Condition) -> list[Condition]:
        """List the relatives of `condition` whose files are stored and sound, without itself."""
        name = _readable_part(condition.key)
        if name not in self._stored:
            sound = []
            for path in self._paths[name]:
                with suppress(DamagedFileError):
                    if (stored := condition_file.read_condition(path)).key == path.stem:
                        sound.append(stored)
            self._stored[name] = sound
        return [
            other
            for other in self._stored[name]
            if other != condition and other.family == condition.family
        ]

    def offers(self, entry: Entry) -> dict[int, Offer]:
        """Return each seed's best offer from a relative, if it beats the condition's own file."""
        best: dict[int, Offer] = {}
        if not (others := self.of(entry.condition)):
            return best
        if fresh.exists(layout.condition(self._root, entry.condition)):
            best = self._offers(entry.condition, entry)
        for source in others:
            with suppress(DamagedFileError):
                for seed, offer in self._offers(source, entry).items():
                    if seed not in best or offer.rank > best[seed].rank:
                        best[seed] = offer
        return {seed: offer for seed, offer in best.items() if offer.source != entry.condition}

    def gather(self, entry: Entry, with_weights: bool) -> Contents:
        """Load the condition's file, if it has one, and add all that its relatives offer.

        Nothing is written. Without `with_weights` no checkpoints are taken, so only seeds that have
        ended are added.
        """
        condition = entry.condition
        path = layout.condition(self._root, condition)
        contents = Contents(Trajectories.empty(condition, entry.seeds), [], [])
        if fresh.exists(path):
            contents = condition_file.read(path, condition)
            contents.trajectories = contents.trajectories.grown(entry.seeds)
        offers = {seed: offer for seed, offer in self.offers(entry).items() if offer.step}
        for source in dict.fromkeys(offer.source for offer in offers.values()):
            of_source = {seed: offer for seed, offer in offers.items() if offer.source == source}
            with suppress(DamagedFileError):  # Then those seeds are trained after all.
                self._inherit(contents, entry, source, of_source, with_weights)
        return contents

    def _offers(self, source: Condition, entry: Entry) -> dict[int, Offer]:
        """Return what the file of `source` offers each of the entry's seeds."""
        path = layout.condition(self._root, source)
        target = entry.condition
        read = condition_file.read_scalars
        if _measures_htc_differently(source, target):
            read = condition_file.read_trajectories
        trajectories = _as_read_by(target, read(path, source))
        listings = condition_file.read_listings(path, source)
        seeds = range(min(entry.seeds, len(trajectories.logs)))
        offers = {seed: _offer(trajectories, seed, listings, target) for seed in seeds}
        weightless = [
            seed for seed, offer in offers.items() if not _has_weights(offer, seed, listings, entry)
        ]
        if weightless and source != target:
            once_finished = self._finished_before(entry)
            for seed in weightless:
                if seed < once_finished:
                    del offers[seed]
        return offers

    def _inherit(
        self,
        contents: Contents,
        entry: Entry,
        source: Condition,
        offers: dict[int, Offer],
        with_weights: bool,
    ) -> None:
        """Copy the offered logs and checkpoints of `source`, and its attempts, into `contents`."""
        path = layout.condition(self._root, source)
        target_logs = contents.trajectories
        source_logs = _as_read_by(entry.condition, condition_file.read_trajectories(path, source))
        attempts = condition_file.read_provenance(path, source)
        taken = []
        if with_weights:
            steps = {offer.step for offer in offers.values()}.union(entry.snapshots)
            checkpoints = condition_file.read_checkpoints(
                path, source, lambda listing: listing.step in steps
            )
            for checkpoint in checkpoints:
                taken += _worth_keeping(checkpoint, offers, entry)
        for seed, offer in list(offers.items()):
            # A relative that is still training may have saved again since it made its offer.
            if not offer.has_ended and not any(checkpoint.resumes(seed) for checkpoint in taken):
                del offers[seed]
                continue
            for name in target_logs.values:
                target_logs.values[name][seed] = np.nan
                if offer.logs:  # Before its first log, a file does not know an array's shape.
                    offered = source_logs.values[name][seed, : offer.logs]
                    target_logs.make_room(name, offered.shape[1:])[seed, : offer.logs] = offered
            target_logs.logs[seed] = offer.logs
            target_logs.state[seed] = offer.state
        kept = [checkpoint.without(offers) for checkpoint in contents.checkpoints]
        kept += [checkpoint.only(offers) for checkpoint in taken]
        contents.checkpoints = [checkpoint for checkpoint in kept if len(checkpoint.seeds)]
        marked = [{INHERITED: source.key} | attempt for attempt in attempts]
        contents.provenance += [attempt for attempt in marked if attempt not in contents.provenance]


def can_go_on(shorter: Entry, longer: Condition) -> bool:
    """Tell whether `longer` can go on from the seeds of `shorter` that reach their last step.

    Nothing need be stored yet. `Relatives` applies the same two tests to the stored files.
    """
    is_relative = shorter.condition.family == longer.family
    return is_relative and SeedState.COMPLETED.keeps_optimiser(shorter.keep)


def _readable_part(key: str) -> str:
    part, _, _ = key.rpartition("-")
    return part


def _measures_htc_differently(source: Condition, target: Condition) -> bool:
    stored = source.observables
    wanted = target.observables
    return stored.spectrum and (stored.head != wanted.head or stored.htc_eps != wanted.htc_eps)


def _as_read_by(target: Condition, trajectories: Trajectories) -> Trajectories:
    """Return a relative's logs, with HTC worked out again if `target` defines it differently."""
    if not _measures_htc_differently(trajectories.condition, target):
        return trajectories
    rules = target.observables
    htc = spectrum.head_tail_contrast(trajectories.values["spectrum"], rules.head, rules.htc_eps)
    return dataclasses.replace(trajectories, values=trajectories.values | {"htc": htc})


def _offer(
    trajectories: Trajectories, seed: int, listings: list[Listing], target: Condition
) -> Offer:
    """Follow one seed's stored logs as training for `target` would have, to see where it gets."""
    source = trajectories.condition
    training = target.training
    stored = int(trajectories.logs[seed])
    logs = min(stored, training.logs)
    # A run's last log may fall between two regular ones, where the other run has none.
    if logs and source.training.step_of(logs) != training.step_of(logs):
        logs -= 1
    if logs and grokking.has_failed_start(trajectories.of_seed(seed), target.rules):
        return Offer(source, 1, SeedState.FAILED_START, training.step_of(1))
    diverged = trajectories.state[seed] == SeedState.DIVERGED and logs == stored
    # No seed stops early at the log at which it diverges, or at its very last one.
    may_stop = min(logs - 1 if diverged else logs, training.logs - 1)
    shared = {name: values[:may_stop] for name, values in trajectories.of_seed(seed).items()}
    if target.stops_early and (stop := grokking.logs_until_stop(shared, target.rules)):
        return Offer(source, stop, SeedState.STOPPED_EARLY, training.step_of(stop))
    if diverged or logs == training.logs:
        state = SeedState.DIVERGED if diverged else SeedState.COMPLETED
        return Offer(source, logs, state, training.step_of(logs))
    steps = (
        listing.step for listing in listings if listing.has_optimiser and seed in listing.seeds
    )
    usable = (step for step in steps if 0 < step <= training.step_of(logs + 1))
    return Offer(source, logs, SeedState.UNFINISHED, max(usable, default=0))


def _has_weights(offer: Offer, seed: int, listings: list[Listing], entry: Entry) -> bool:
    """Tell whether a relative holds all the weights that `entry` keeps, as far as it offers."""
    first = entry.condition.first_step
    wanted = {step for step in entry.snapshots if first < step <= offer.step}
    if offer.has_ended and entry.keep != "logs":
        wanted.add(offer.step)
    return wanted <= {listing.step for listing in listings if seed in listing.seeds}


def _worth_keeping(
    checkpoint: Checkpoint, offers: dict[int, Offer], entry: Entry
) -> list[Checkpoint]:
    """Return the parts of a relative's checkpoint that training for `entry` would have kept."""
    whole = []
    weights = []
    for seed, offer in offers.items():
        is_last = checkpoint.step == offer.step
        keeps_optimiser = offer.state.keeps_optimiser(entry.keep)
        if is_last and keeps_optimiser:
            whole.append(seed)
        is_snapshot = checkpoint.step in entry.snapshots and checkpoint.step <= offer.step
        is_final = is_last and not keeps_optimiser and entry.keep != "logs"
        if is_snapshot or is_final:
            weights.append(seed)
    return [checkpoint.only(whole), checkpoint.only(weights).weights_only()]
