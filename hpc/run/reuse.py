"""Reusing a condition's relatives at submission: what they spare, and finishing from their logs."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hpc.jobs import claims
from hpc.jobs.finished_before import FinishedBefore
from hpc.jobs.launch import Launch, SupersededError
from hpc.jobs.resources import Options, Resources
from hpc.jobs.survey import Status
from hpc.run import prices
from observables.experiment.entry import Entry
from observables.store import atomic, condition_file, fresh, layout
from observables.store.relatives import Offer, Relatives
from observables.trajectory import SeedState


@dataclass(frozen=True)
class Reuse:
    """What stored relatives can give to one entry."""

    entry: Entry
    offers: dict[int, Offer]
    """The best relative's offer for each seed that has one."""

    @property
    def is_whole(self) -> bool:
        """Whether the relatives hold every seed to its end, so that nothing needs training."""
        return sum(offer.has_ended for offer in self.offers.values()) == self.entry.seeds

    @property
    def share_spared(self) -> float:
        """Return the share of the steps that need no training. An ended seed counts as whole."""
        last = self.entry.condition.training.max_steps
        steps = sum(last if offer.has_ended else offer.step for offer in self.offers.values())
        return steps / last / self.entry.seeds

    @property
    def share_repeated(self) -> float:
        """Return the share of the steps that were trained before, but left no optimiser state."""
        training = self.entry.condition.training
        steps = sum(
            training.step_of(offer.logs) for offer in self.offers.values() if not offer.step
        )
        return steps / training.max_steps / self.entry.seeds


@fresh.listing_once()
def assess(root: Path, entries: list[Entry]) -> list[Reuse]:
    relatives = Relatives(root, FinishedBefore(root).seeds)
    return [Reuse(entry, relatives.offers(entry)) for entry in entries]


def describe(root: Path, reuses: list[Reuse], resources: Resources) -> list[str]:
    lines = []
    if whole := sum(reuse.is_whole for reuse in reuses):
        lines.append(f"{whole} conditions are had from stored logs, with no training.")
    if partly := sum(reuse.share_spared > 0 and not reuse.is_whole for reuse in reuses):
        lines.append(f"{partly} conditions go on from stored runs, and train only what is new.")
    if repeated := {reuse.entry: reuse.share_repeated for reuse in reuses if reuse.share_repeated}:
        estimate = prices.estimate(root, repeated, resources)
        lines.append(
            f"In {len(repeated)} conditions, seeds start again from step 0: their stored runs have "
            "no optimiser state to go on from (format 1, `keep`, an early stop, or a max_steps "
            f"between two logs). Repeating those steps costs {estimate.text(roughly=True)}."
        )
    return lines


def finish(root: Path, sweep: str, statuses: list[Status]) -> set[str]:
    """Write the files of conditions that need no training. Returns the keys that are done."""
    relatives = Relatives(root, FinishedBefore(root).seeds)
    launch = Launch.new(root, sweep, "local")
    done = set()
    with launch.owned([status.entry for status in statuses], Resources(None, Options())):
        for index, status in enumerate(statuses):
            entry = status.entry
            # The weights stay where they are, and `model.load` finds them there.
            contents = relatives.gather(entry, with_weights=False)
            is_whole = SeedState.UNFINISHED not in contents.trajectories.state[: entry.seeds]
            if is_whole and status.claim.pass_to(launch, index):
                path = layout.condition(root, entry.condition)
                check = partial(claims.check_is_held, launch, index, entry.condition.key)
                with suppress(SupersededError):
                    atomic.remove_leftovers(path)
                    condition_file.write(path, contents, check)
                    done.add(entry.condition.key)
    return done


@fresh.listing_once()
def count_lacking_snapshots(root: Path, finished: list[Entry]) -> int:
    """Count the finished entries that were trained without a snapshot that is asked for now."""
    relatives = Relatives(root)
    count = 0
    for entry in finished:
        condition = entry.condition
        path = layout.condition(root, entry.condition)
        if entry.snapshots and fresh.exists(path):
            last = condition_file.read_progress(path, condition, entry.seeds).step
            kept = {
                listing.step
                for source in (condition, *relatives.of(condition))
                for listing in condition_file.read_listings(layout.condition(root, source), source)
            }
            wanted = (step for step in entry.snapshots if condition.first_step < step <= last)
            if not kept.issuperset(wanted):
                count += 1
    return count
