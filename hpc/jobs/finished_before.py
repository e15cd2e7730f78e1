"""Finding the seeds of a condition that have been finished before, even if their file is gone."""

from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from hpc.jobs.claims import Claim
from hpc.jobs.launch import Launch
from observables.experiment.entry import Entry
from observables.store import kept_results, layout
from observables.support.errors import UserError


class FinishedBefore:
    """Counts such seeds from the results that sweeps have kept, and from the records of tasks.

    Both outlast an interruption, so every later attempt comes to the same count.
    """

    def __init__(self, root: Path) -> None:
        self._root = root

    def seeds(self, entry: Entry) -> int:
        """Return how many of the condition's seeds, counted from seed 0, were once finished."""
        key = entry.condition.key
        count = self._kept[key]
        claim = Claim(self._root, key, 0)
        while claim.is_superseded():
            claim = claim.successor
            with suppress(UserError):  # A damaged record of an old task must not stop a new one.
                count = max(count, _finished_under(claim))
        return count

    @cached_property
    def _kept(self) -> dict[str, int]:
        counts: dict[str, int] = defaultdict(int)
        for sweep in layout.sweep_names(self._root):
            for key, summary in kept_results.read(self._root, sweep).items():
                counts[key] = max(counts[key], len(summary["seeds"]))
        return counts


def _finished_under(claim: Claim) -> int:
    if not (holder := claim.holder()):
        return 0
    launch = Launch.read(holder.launch_folder)
    attempt = launch.attempt(holder.task)
    return launch.entry(holder.task).seeds if attempt and attempt.state == "done" else 0
