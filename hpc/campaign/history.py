"""A campaign's history, and the pure function that gives its next action.

The history is the campaign's numbered rounds, and it only grows. A round with `changes` proposes
work. A round without them *settles* finished entries, which are in the campaign's tables from then
on. So what the tables hold follows from the history alone, and never from which files still exist.

The manifest is rewritten from the history at every step. So where a purge has taken rounds, the
manifest still says what they came to.
"""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hpc.campaign.rounds import Round, read_rounds
from hpc.campaign.spending import Ledger
from hpc.jobs.survey import Status
from hpc.sweeps import campaign_record, joining
from hpc.sweeps.campaign_record import Campaign, Ending
from hpc.sweeps.joining import Experiment
from observables.experiment.axes import Axes, GridKey
from observables.experiment.entry import Entry
from observables.experiment.settings import BY_SIZE, MAX_STEPS
from observables.store import layout, manifest
from observables.store.manifest import Manifest


@dataclass(frozen=True)
class History:
    """Everything that is recorded of one campaign."""

    campaign: Campaign
    rounds: dict[int, Round]
    """The rounds by their numbers, oldest first."""
    ending: Ending | None = None
    spent: float = 0
    has_run_out: bool = False
    """Whether the budget is spent, or has stopped a job."""

    @classmethod
    def read(cls, root: Path, sweep: str, wanted: Campaign | None = None) -> "History":
        """Read a campaign's records. With `wanted`, give them as they would be after its submit."""
        asked = wanted or campaign_record.require(root, sweep)
        ending = None if wanted else campaign_record.ending(root, sweep)
        # A round is stored before the manifest that shows it, so the manifest is read first.
        has_manifest = campaign_record.exists(root, sweep) and sweep in layout.sweep_names(root)
        shown = manifest.read(root, sweep) if has_manifest else None
        stored = read_rounds(root, sweep)
        # A lost round counts as one that settled nothing, since it may have given its round up.
        rounds = {n: stored.get(n, Round(())) for n in range(1, max(stored, default=0) + 1)}
        ledger = Ledger(root, sweep)
        history = cls(asked, rounds, ending, ledger.total(), ledger.has_run_out(asked.budget))
        if shown and shown.is_campaign and not history._accounts_for(shown, rounds.keys() - stored):
            return history._caught_up_with(shown)
        return history

    def _accounts_for(self, shown: Manifest, gaps: Collection[int]) -> bool:
        """Whether these rounds, of which those numbered `gaps` are lost, explain the manifest."""
        if _hold(self._finished_rounds(), shown.entries):
            return _hold(self.rounds.values(), shown.in_training)
        # Until there are results, the manifest shows a proposal. What became of that must be known.
        return not shown.in_training and any(
            known.entries == shown.entries and number + 1 not in gaps
            for number, known in self.rounds.items()
        )

    def _caught_up_with(self, shown: Manifest) -> "History":
        """Return the history with stand-ins for the lost rounds that the manifest came from."""
        # Without `in_training`, the manifest may show a first round that is still open. So its
        # entries become an open round, which is settled at once if they are finished.
        settled = shown.entries if shown.in_training else ()
        # What no remaining round accounts for is taken to have been spent at its price.
        accounted = (known.spent_before + known.estimate for known in self.rounds.values())
        before = min(max(accounted, default=0), self.spent)
        lost = Round(shown.wanted, ("rounds whose records are lost",), self.spent - before, before)
        return self.followed_by(Round(settled)).followed_by(lost)

    def followed_by(self, new: Round) -> "History":
        rounds = self.rounds | {max(self.rounds, default=0) + 1: new}
        return dataclasses.replace(self, rounds=rounds)

    @property
    def open_round(self) -> Round | None:
        """The latest round, if it proposes work and is not yet settled."""
        latest = next(reversed(self.rounds.values()), None)
        return latest if latest and latest.changes else None

    @cached_property
    def results(self) -> tuple[Entry, ...]:
        """The entries of the campaign's tables.

        Each size of a grid has every settled cell at that size's longest training, with the most
        seeds that the cell has had. Only entries with other settings than their grid has now are
        left out.
        """
        axes = self.campaign.axes
        scanned = self.campaign.asked[0].scanned
        settled = [e for x in self._finished_rounds() for e in x.entries if e.scanned == scanned]
        asked = by_grid(self.campaign.asked, axes)
        results: list[Entry] = []
        for grid, of_grid in by_grid(settled, axes).items():
            experiment = Experiment(asked.get(grid) or _latest(of_grid, axes), ignored=[MAX_STEPS])
            in_order = sorted(
                dict.fromkeys(of_grid), key=lambda e: (*axes.cell_of(e.condition), e.seeds)
            )
            joined = joining.join(in_order, experiment, _further)
            longest = {series_of(e, axes): steps_of(e) for e in sorted(joined, key=steps_of)}
            results += (e for e in joined if steps_of(e) == longest[series_of(e, axes)])
        return tuple(results)

    @property
    def wanted(self) -> tuple[Entry, ...]:
        """The entries that must be done before the campaign can go on."""
        return self.open_round.entries if self.open_round else self.results

    def manifest(self, sweep: str) -> Manifest:
        """Return the sweep's manifest. Until there are results, its tables show the open round."""
        is_training = self.open_round and self.results and self.ending in (None, "cancelled")
        in_training = self.wanted if is_training else ()
        entries, axes = self.results or self.wanted, self.campaign.axes
        return Manifest(sweep, entries, True, in_training, axes=axes)

    def _finished_rounds(self) -> Iterable[Round]:
        # Release 0.1 settled nothing, but proposed a round only when the one before was finished.
        for this, following in itertools.pairwise([*self.rounds.values(), Round(())]):
            if not this.changes or following.changes:
                yield this


def _hold(rounds: Iterable[Round], entries: Iterable[Entry]) -> bool:
    """Whether each of these entries is in one of the rounds, with at least as many seeds."""
    seeds: dict[object, int] = defaultdict(int)
    for known in rounds:
        for entry in known.entries:
            seeds[entry.condition] = max(seeds[entry.condition], entry.seeds)
    return all(entry.seeds <= seeds[entry.condition] for entry in entries)


@dataclass(frozen=True)
class Settle:
    """Keep the open round's results, and add them to the tables."""


@dataclass(frozen=True)
class Choose:
    """Choose the next round, or else end the campaign."""


@dataclass(frozen=True)
class Train:
    """Launch those of these unfinished entries that are not alive, and wait for them all."""

    unfinished: list[Status]


@dataclass(frozen=True)
class End:
    """End the campaign, because its budget has cut a round short."""


def next_action(
    history: History, statuses: Sequence[Status]
) -> Settle | Choose | Train | End | None:
    """Return what the campaign does next, or None if it has ended.

    `statuses` are those of `history.wanted`.
    """
    settled = set(history.results)
    # A settled entry's results are kept, so damage to its file holds nothing up.
    unfinished = [
        x for x in statuses if x.state != "done" and not (x.blocked and x.entry in settled)
    ]
    if history.open_round and not unfinished:
        return Settle()
    if history.ending:
        return None
    if not unfinished:
        return Choose()
    if not history.has_run_out:
        return Train(unfinished)
    # Half a round would be a biased sample, so its checkpoints wait for a larger budget.
    alive = [status for status in unfinished if status.is_alive]
    return Train(alive) if alive else End()


def settings_of(entry: Entry) -> tuple[object, ...]:
    """Return a value that is equal for a grid's entries whose results can be compared.

    It leaves out the coordinates, which are axes or tell grids apart.
    It also leaves out the seeds and the length of training, which a campaign chooses by itself.
    """
    c = entry.condition
    left_out = (MAX_STEPS, *entry.scanned)
    settings = (x for x in c.changed_settings.items() if x[0] not in left_out)
    return c.task and c.task.file, c.files, *settings


def _further(earlier: Entry, later: Entry) -> Entry:
    return max(later, earlier, key=lambda entry: (steps_of(entry), entry.seeds))


def _latest(settled: list[Entry], axes: Axes) -> list[Entry]:
    """Stand in for what is asked of a grid that no longer is: each size's last comparable entry."""
    experiment = Experiment(settled[-1:], ignored=BY_SIZE)
    alike = (entry for entry in settled if not experiment.difference(entry))
    return list({series_of(entry, axes): entry for entry in alike}.values())


def steps_of(entry: Entry) -> int:
    return entry.condition.training.max_steps


def series_of(entry: Entry, axes: Axes) -> tuple[GridKey, float, str]:
    """Return the entry's grid, size and start, whose cells all train for as many steps."""
    return axes.grid_of(entry), axes.size_of(entry.condition), entry.condition.start_name


def by_grid(entries: Iterable[Entry], axes: Axes) -> dict[GridKey, list[Entry]]:
    grids = defaultdict(list)
    for entry in entries:
        grids[axes.grid_of(entry)].append(entry)
    return grids
