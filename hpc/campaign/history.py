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
from collections.abc import Collection, Iterable, Iterator, Sequence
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

Series = tuple[GridKey, float, str]
"""A grid, a size and a start, whose cells all train for as many steps."""

_SETTLES_NOTHING = Round(())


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
        campaign = wanted or campaign_record.require(root, sweep)
        ending = None if wanted else campaign_record.ending(root, sweep)
        # A round is stored before the manifest that shows it, so the manifest is read first.
        shown = None
        if campaign_record.exists(root, sweep) and sweep in layout.sweep_names(root):
            shown = manifest.read(root, sweep)
        stored = read_rounds(root, sweep)

        numbers = range(1, max(stored, default=0) + 1)
        lost = [number for number in numbers if number not in stored]
        # A lost round counts as one that settled nothing, since it may have given its round up.
        rounds = {number: stored.get(number, _SETTLES_NOTHING) for number in numbers}
        ledger = Ledger(root, sweep)
        history = cls(campaign, rounds, ending, ledger.total(), ledger.has_run_out(campaign.budget))
        if shown and shown.is_campaign and not history._accounts_for(shown, lost):
            return history._caught_up_with(shown)
        return history

    def _accounts_for(self, shown: Manifest, lost: Collection[int]) -> bool:
        """Whether the rounds explain the manifest, although those with these numbers are `lost`."""
        if _cover(self._finished_rounds(), shown.entries):
            return _cover(self.rounds.values(), shown.in_training)
        if shown.in_training:  # Then it shows results, and no finished round has them.
            return False
        # Until there are results, the manifest shows a proposal. What became of that must be
        # known, and the round after it says so.
        return any(
            proposal.entries == shown.entries and number + 1 not in lost
            for number, proposal in self.rounds.items()
        )

    def _caught_up_with(self, shown: Manifest) -> "History":
        """Return the history with stand-ins for the lost rounds that the manifest came from."""
        # Without `in_training`, the manifest may show a first round that is still open. So its
        # entries become an open round, which is settled at once if they are finished.
        settling = Round(shown.entries) if shown.in_training else _SETTLES_NOTHING
        # What no remaining round accounts for is taken to have been spent at its price.
        accounted = (known.spent_before + known.estimate for known in self.rounds.values())
        spent_before = min(max(accounted, default=0), self.spent)
        proposal = Round(
            shown.wanted,
            changes=("rounds whose records are lost",),
            estimate=self.spent - spent_before,
            spent_before=spent_before,
        )
        return self.followed_by(settling).followed_by(proposal)

    def followed_by(self, new: Round) -> "History":
        rounds = self.rounds | {max(self.rounds, default=0) + 1: new}
        return dataclasses.replace(self, rounds=rounds)

    @property
    def open_round(self) -> Round | None:
        """The latest round, if it proposes work and is not yet settled."""
        latest = next(reversed(self.rounds.values()), None)
        return latest if latest and latest.changes else None

    @property
    def proposals(self) -> list[Round]:
        """The rounds that propose work, oldest first. A user sees only these as rounds."""
        return [known for known in self.rounds.values() if known.changes]

    @cached_property
    def results(self) -> tuple[Entry, ...]:
        """The entries of the campaign's tables.

        Each size of a grid has every settled cell at that size's longest training, with the most
        seeds that the cell has had. Only entries with other settings than their grid has now are
        left out.
        """
        axes = self.campaign.axes
        scanned = self.campaign.asked[0].scanned
        settled = [
            entry
            for finished in self._finished_rounds()
            for entry in finished.entries
            if entry.scanned == scanned
        ]
        asked = by_grid(self.campaign.asked, axes)
        results = []
        for grid, entries in by_grid(settled, axes).items():
            standard = asked.get(grid) or _last_of_each_size(entries, axes)
            results += _results_of_grid(entries, standard, axes)
        return tuple(results)

    @property
    def wanted(self) -> tuple[Entry, ...]:
        """The entries that must be done before the campaign can go on."""
        return self.open_round.entries if self.open_round else self.results

    def manifest(self, sweep: str) -> Manifest:
        """Return the sweep's manifest. Until there are results, its tables show the open round."""
        may_go_on = self.ending in (None, "cancelled")
        is_adding = self.results and self.open_round and may_go_on
        return Manifest(
            sweep,
            self.results or self.wanted,
            is_campaign=True,
            in_training=self.wanted if is_adding else (),
            axes=self.campaign.axes,
        )

    def _finished_rounds(self) -> Iterator[Round]:
        """Yield the rounds that settle, and each proposal that another follows at once.

        Old campaigns have no rounds that settle. They proposed a round only when the one before
        was finished.
        """
        for this, following in itertools.pairwise([*self.rounds.values(), _SETTLES_NOTHING]):
            if not this.changes or following.changes:
                yield this


def _results_of_grid(settled: list[Entry], standard: list[Entry], axes: Axes) -> list[Entry]:
    """Choose a grid's results among those settled entries that have the settings of `standard`."""

    def cell_and_seeds(entry: Entry) -> tuple[float, ...]:
        return (*axes.cell_of(entry.condition), entry.seeds)

    def further(earlier: Entry, later: Entry) -> Entry:
        return max(later, earlier, key=lambda entry: (steps_of(entry), entry.seeds))

    in_order = sorted(dict.fromkeys(settled), key=cell_and_seeds)
    one_per_cell = joining.join(in_order, Experiment(standard, ignored=[MAX_STEPS]), further)
    longest: dict[Series, int] = defaultdict(int)
    for entry in one_per_cell:
        series = series_of(entry, axes)
        longest[series] = max(longest[series], steps_of(entry))
    return [entry for entry in one_per_cell if steps_of(entry) == longest[series_of(entry, axes)]]


def _last_of_each_size(settled: list[Entry], axes: Axes) -> list[Entry]:
    """Return each size's last entry that is comparable with the last of all.

    They give the settings of a grid that the campaign no longer asks for.
    """
    experiment = Experiment(settled[-1:], ignored=BY_SIZE)
    comparable = (entry for entry in settled if not experiment.difference(entry))
    return list({series_of(entry, axes): entry for entry in comparable}.values())


def _cover(rounds: Iterable[Round], entries: Iterable[Entry]) -> bool:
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

    def is_finished(status: Status) -> bool:
        # A settled entry's results are kept, so damage to its file holds nothing up.
        return status.state == "done" or (status.blocked and status.entry in settled)

    unfinished = [status for status in statuses if not is_finished(status)]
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
    condition = entry.condition
    task_file = condition.task.file if condition.task else None
    left_out = (MAX_STEPS, *entry.scanned)
    settings = [
        (path, value) for path, value in condition.changed_settings.items() if path not in left_out
    ]
    return task_file, condition.files, *settings


def steps_of(entry: Entry) -> int:
    return entry.condition.training.max_steps


def series_of(entry: Entry, axes: Axes) -> Series:
    return axes.grid_of(entry), axes.size_of(entry.condition), entry.condition.start_name


def by_grid(entries: Iterable[Entry], axes: Axes) -> dict[GridKey, list[Entry]]:
    grids = defaultdict(list)
    for entry in entries:
        grids[axes.grid_of(entry)].append(entry)
    return grids
