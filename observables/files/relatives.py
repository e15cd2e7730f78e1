"""Reusing what was trained for a condition's relatives.

Relatives differ only in when training ends and in how its logs are read. So a seed takes the same
steps in all of them, and one's logs and checkpoints serve the others as far as they go.
"""

import dataclasses
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from observables import grokking, spectrum
from observables.condition import Condition
from observables.files import condition_file, layout
from observables.files.condition_file import INHERITED, Contents, Listing
from observables.files.hdf5 import DamagedFileError
from observables.files.manifest import Entry
from observables.trajectory import Checkpoint, SeedState, Trajectories


@dataclass(frozen=True)
class Offer:
    """What one stored condition holds of one seed of another."""

    source: Condition
    logs: int
    state: SeedState
    step: int
    """Where the seed ends or, if it is unfinished, where it can go on from: 0 if nowhere."""

    @property
    def has_ended(self) -> bool:
        return self.state != SeedState.UNFINISHED

    @property
    def worth(self) -> tuple[bool, int, int]:
        return (True, 0, 0) if self.has_ended else (False, self.step, self.logs)


class Relatives:
    """The stored conditions of a root. It lists them once, however many are asked about."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[str, list[Condition]] = {}

    @cached_property
    def _paths(self) -> dict[str, list[Path]]:
        """By the readable part of their keys."""
        paths = defaultdict(list)
        for path in sorted(layout.conditions(self._root).glob("*.h5")):
            paths[_readable_part(path.stem)].append(path)
        return paths

    def of(self, condition: Condition) -> list[Condition]:
        """Those that are stored and sound, without `condition` itself."""
        name = _readable_part(condition.key)
        if name not in self._read:
            found = []
            for path in self._paths[name]:
                with suppress(DamagedFileError):
                    if (stored := condition_file.read_condition(path)).key == path.stem:
                        found.append(stored)
            self._read[name] = found
        return [c for c in self._read[name] if c != condition and c.family == condition.family]

    def offers(self, entry: Entry) -> dict[int, Offer]:
        """By seed, the best offer of a relative, where it beats the condition's own file."""
        best: dict[int, Offer] = {}
        if not (others := self.of(entry.condition)):
            return best
        if layout.condition(self._root, entry.condition).exists():
            best = self._offers(entry.condition, entry)
        for source in others:
            with suppress(DamagedFileError):
                for seed, offer in self._offers(source, entry).items():
                    if seed not in best or offer.worth > best[seed].worth:
                        best[seed] = offer
        return {seed: offer for seed, offer in best.items() if offer.source != entry.condition}

    def gather(self, entry: Entry, with_weights: bool) -> Contents:
        """The condition's own file, if it has one, with all that its relatives can add."""
        condition, path = entry.condition, layout.condition(self._root, entry.condition)
        contents = Contents(Trajectories.empty(condition, entry.seeds), [], [])
        if path.exists():
            contents = condition_file.read(path, condition)
            contents.trajectories = contents.trajectories.grown(entry.seeds)
        offers = {s: offer for s, offer in self.offers(entry).items() if offer.step}
        for source in dict.fromkeys(offer.source for offer in offers.values()):
            own = {seed: offer for seed, offer in offers.items() if offer.source == source}
            with suppress(DamagedFileError):  # Then those seeds are trained after all.
                self._inherit(contents, entry, source, own, with_weights)
        return contents

    def _offers(self, source: Condition, entry: Entry) -> dict[int, Offer]:
        path, target = layout.condition(self._root, source), entry.condition
        read = condition_file.read_scalars
        if _measures_htc_differently(source, target):
            read = condition_file.read_trajectories
        run = _as_read_by(target, read(path, source))
        listings = condition_file.read_listings(path, source)
        seeds = range(min(entry.seeds, len(run.logs)))
        return {seed: _offer(run, seed, listings, target) for seed in seeds}

    def _inherit(
        self,
        contents: Contents,
        entry: Entry,
        source: Condition,
        offers: dict[int, Offer],
        with_weights: bool,
    ) -> None:
        path, ours = layout.condition(self._root, source), contents.trajectories
        theirs = _as_read_by(entry.condition, condition_file.read_trajectories(path, source))
        attempts = condition_file.read_provenance(path, source)
        taken = []
        if with_weights:
            steps = {offer.step for offer in offers.values()}.union(entry.snapshots)
            for each in condition_file.read_checkpoints(path, source, lambda x: x.step in steps):
                taken += _worth_keeping(each, offers, entry)
        for seed, offer in list(offers.items()):
            # A relative that is still training may have saved again since it made its offer.
            if not offer.has_ended and not any(each.resumes(seed) for each in taken):
                del offers[seed]
                continue
            for name, values in ours.values.items():
                values[seed] = np.nan
                values[seed, : offer.logs] = theirs.values[name][seed, : offer.logs]
            ours.logs[seed], ours.state[seed] = offer.logs, offer.state
        kept = [each.without(offers) for each in contents.checkpoints]
        kept += [each.only(offers) for each in taken]
        contents.checkpoints = [each for each in kept if len(each.seeds)]
        marked = ({INHERITED: source.key} | attempt for attempt in attempts)
        contents.provenance += [each for each in marked if each not in contents.provenance]


def can_go_on(shorter: Entry, longer: Condition) -> bool:
    """Tell whether `longer` can go on from the seeds of `shorter` that reach their last step.

    Nothing need be stored yet. `Relatives` applies the same two tests to the stored files.
    """
    is_relative = shorter.condition.family == longer.family
    return is_relative and SeedState.COMPLETED.keeps_optimiser(shorter.keep)


def _readable_part(key: str) -> str:
    part, _, _ = key.rpartition("-")
    return part


def _measures_htc_differently(a: Condition, b: Condition) -> bool:
    ours, theirs = a.observables, b.observables
    return (ours.head, ours.htc_eps) != (theirs.head, theirs.htc_eps)


def _as_read_by(target: Condition, run: Trajectories) -> Trajectories:
    if not _measures_htc_differently(run.condition, target):
        return run
    rules = target.observables
    htc = spectrum.head_tail_contrast(run.values["spectrum"], rules.head, rules.htc_eps)
    return dataclasses.replace(run, values=run.values | {"htc": htc})


def _offer(run: Trajectories, seed: int, listings: list[Listing], target: Condition) -> Offer:
    """Follow the seed's logs as training for `target` would have."""
    training, stored = target.training, int(run.logs[seed])
    logs = min(stored, training.logs)
    # A run's last log may fall between two regular ones, where the other run has none.
    if logs and run.condition.training.step_of(logs) != training.step_of(logs):
        logs -= 1
    diverged = run.state[seed] == SeedState.DIVERGED and logs == stored
    may_stop = min(logs - 1 if diverged else logs, training.logs - 1)
    shared = {name: values[:may_stop] for name, values in run.of_seed(seed).items()}
    if training.early_stop and (stop := grokking.logs_until_stop(shared, target.observables)):
        return Offer(run.condition, stop, SeedState.STOPPED_EARLY, training.step_of(stop))
    if diverged or logs == training.logs:
        state = SeedState.DIVERGED if diverged else SeedState.COMPLETED
        return Offer(run.condition, logs, state, training.step_of(logs))
    steps = (each.step for each in listings if each.has_optimiser and seed in each.seeds)
    usable = (step for step in steps if step <= training.step_of(logs + 1))
    return Offer(run.condition, logs, SeedState.UNFINISHED, max(usable, default=0))


def _worth_keeping(found: Checkpoint, offers: dict[int, Offer], entry: Entry) -> list[Checkpoint]:
    """The parts of a relative's checkpoint that training for `entry` would have kept."""
    whole, weights = [], []
    for seed, offer in offers.items():
        is_last = found.step == offer.step
        keeps_optimiser = offer.state.keeps_optimiser(entry.keep)
        if is_last and keeps_optimiser:
            whole.append(seed)
        is_snapshot = found.step in entry.snapshots and found.step <= offer.step
        is_final = is_last and not keeps_optimiser and entry.keep != "logs"
        if is_snapshot or is_final:
            weights.append(seed)
    return [found.only(whole), found.only(weights).weights_only()]
