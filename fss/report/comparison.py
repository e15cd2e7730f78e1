"""The result of a sweep that is no finite-size study: when its networks fit and generalise."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fss.data import ensembles
from fss.data.grids import Grid
from fss.data.summaries import ORDER_PARAMETER
from fss.data.time_cuts import ACCURACY
from fss.data.training_record import TrainingRecord
from fss.report import narrative, published, timing_result
from fss.report.formats import BLANK, Table
from fss.report.narrative import Account
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import Flag
from fss.verdict.phrases import listed
from fss.verdict.study import FEWEST_PAPER_SIZES
from observables.column_names import COLLAPSED_SHARE
from observables.grokking import COLLAPSED_BELOW

_MOST_NAMED = 6
"""The answer has a sentence for each of up to this many grids, and otherwise for the fastest."""
_CAUTIONS: set[Flag] = {"diverged_seeds", "failed_starts", "shared_split"}
"""The audit's flags that also bear on the steps to generalise."""


def is_study(grid: Grid) -> bool:
    """Tell whether the grid is a finite-size study, whose result is a verdict.

    Trained networks from one start are none if every seed generalises, or if they have one size or
    one control. A variant is there to be compared, unless it has enough of both for a verdict. The
    paper's grids are always studies. A table of runs is none if it has one control, or if it has
    logs and every run generalises.
    """
    record = grid.training
    if record is None and grid.passages:
        all_generalise = grid.passages.rows["time"].notna().all()
        return len(grid.controls) > 1 and not (grid.histories and grid.curves and all_generalise)
    if record is None or not record.has_outcomes or grid.starts or published.has_grid(grid):
        return True
    if set(record.generalised().dropna()) == {1}:
        return False
    fewest = FEWEST_PAPER_SIZES if record.variant else 2
    return min(len(grid.sizes), len(grid.controls)) >= fewest


@dataclass(frozen=True)
class Comparison:
    """Those grids of one sweep that are no finite-size study, side by side."""

    sweep: str
    analyses: list[Analysis]

    @property
    def title(self) -> str:
        return self.sweep if len(self.analyses) > 1 else self.analyses[0].grid.title

    @property
    def records(self) -> list[TrainingRecord]:
        return list(map(_record, self.analyses))

    def account(self) -> Account:
        """Put the result into sentences, with the warnings that bear on it."""
        lists = {"Beware": self._cautions(), "Next": self._next()}
        return Account(self._answer(), {name: items for name, items in lists.items() if items})

    def table(self, name: str) -> Table:
        """Tabulate each condition's steps to fit and to generalise, and its final values."""
        labels = self.analyses[0].grid.labels
        record = self.records[0]
        has_fit_steps = "fit_step" in record.seeds
        has_other_value = record.observable not in (ORDER_PARAMETER, ACCURACY)
        keys = [labels.size, labels.control]
        if len(self.analyses) > 1:
            keys.insert(0, "Grid")
        header = [*keys, "Seeds that generalise", "Steps to fit", "Steps to generalise"]
        header += ["Final held-out accuracy", "Logs in collapse"]
        if has_other_value:
            header.append(f"Mean {record.observable}")
        rows = []
        for analysis, seeds in self._seeds.items():
            for (size, control), cell in seeds.groupby(["size", "control"]):
                row = [self._labels[analysis]] if len(self.analyses) > 1 else []
                row += [f"{size:g}", f"{control:g}"]
                row.append(f"{cell['generalise'].count()} of {len(cell)}")
                row.append(_quartiles(cell["fit"]) if has_fit_steps else BLANK)
                row.append(_quartiles(cell["generalise"]))
                row.append(_mean(cell["accuracy"], ".1%"))
                row.append(_mean(cell["collapsed"], ".0%"))
                if has_other_value:
                    row.append(_mean(cell["value"], ".4g"))
                rows.append(row)
        return Table(name, header, rows, keys=len(keys))

    @property
    def key(self) -> str:
        """The sentences that say what the table's steps are."""
        fit = _percentages(record.setting("observables.train_accuracy") for record in self.records)
        generalise = _percentages(_accuracy_to_pass(record) for record in self.records)
        finals = " or ".join(sorted(set(map(_final_value, self.records))))
        return (
            f"A seed is one trained network. It fits when its training accuracy passes {fit}, and "
            f"generalises when its held-out accuracy first passes {generalise}. Steps are medians "
            "over all seeds, with the first and the third quartile in parentheses. A seed's final "
            f"accuracy is {finals}, and the table gives its mean over seeds. Of those logs, one is "
            f"in collapse if an accuracy has fallen below {COLLAPSED_BELOW:.0%} of a mark that it "
            "had passed."
        )

    @cached_property
    def _labels(self) -> dict[Analysis, str]:
        """For each grid, what tells it from the others."""
        labels = timing_result.grid_labels([analysis.grid for analysis in self.analyses])
        return dict(zip(self.analyses, labels, strict=True))

    @cached_property
    def _seeds(self) -> dict[Analysis, pd.DataFrame]:
        """Each grid's seeds, if it has any, with their steps. A step never reached is NaN."""
        tables = {}
        for analysis, record in zip(self.analyses, self.records, strict=True):
            seeds = record.seeds.reindex(columns=["fit_step", ACCURACY, COLLAPSED_SHARE])
            seeds = seeds.astype(float)
            tables[analysis] = analysis.grid.rows.assign(
                fit=seeds["fit_step"],
                generalise=record.generalise_steps,
                collapsed=seeds[COLLAPSED_SHARE],
                accuracy=seeds[ACCURACY],
            )
        return {analysis: table for analysis, table in tables.items() if len(table)}

    def _answer(self) -> list[str]:
        if not self._seeds:
            return ["No seed has a result yet."]
        count = _count_generalising(pd.concat(self._seeds.values())["generalise"])
        if len(self.analyses) == 1:
            (only,) = self._seeds
            return [count, f"The median seed {self._timing(only)}.", *_threshold(only)]
        if len(self._seeds) <= _MOST_NAMED:
            timings = [
                f"With {self._labels[analysis]}, the median seed {self._timing(analysis)}."
                for analysis in self._seeds
            ]
            return [count, *timings]
        soonest = min(self._seeds, key=lambda analysis: self._medians(analysis, "generalise").min())
        if np.isinf(self._medians(soonest, "generalise").min()):
            return [count]
        label = self._labels[soonest]
        return [count, f"The soonest is {label}, where the median seed {self._timing(soonest)}."]

    def _medians(self, analysis: Analysis, event: str) -> pd.Series:
        """Return each cell's median step of an event, which is infinite if most never reach it."""
        cells = self._seeds[analysis].groupby(["size", "control"])
        return cells[event].agg(ensembles.censored_quantile)

    def _timing(self, analysis: Analysis) -> str:
        """Say when a grid's median seed fits and when it generalises, starting with a verb."""
        generalises = _when(self._medians(analysis, "generalise"), "generalises")
        if "fit_step" not in _record(analysis).seeds:
            return generalises
        return f"{_when(self._medians(analysis, 'fit'), 'fits')} and {generalises}"

    def _cautions(self) -> list[str]:
        """Word each grid's warnings, and name the grids unless all of them share one."""
        concerned: dict[str, list[str]] = {}
        for analysis in self.analyses:
            flags = analysis.verdict.audit.flags
            said = narrative.missing(analysis.grid)
            said += [narrative.sentence(flags[name]) for name in flags if name in _CAUTIONS]
            said += narrative.commutative(analysis.grid)
            for text in said:
                concerned.setdefault(text, []).append(self._labels[analysis])
        cautions = []
        for text, labels in concerned.items():
            is_of_all = len(labels) == len(self.analyses)
            where = "" if is_of_all else f"{listed(labels)}: "
            if len(labels) > 1 and text[0].isdigit():  # It counts one grid's seeds.
                where = f"In each of {'the grids' if is_of_all else listed(labels)}: "
            cautions.append(where + text)
        return cautions

    def _next(self) -> list[str]:
        if not all(record.complete for record in self.records):
            return [narrative.RESUME]
        said = []
        if any("not_fitted" in analysis.verdict.audit.flags for analysis in self.analyses):
            said.append(narrative.CURES["networks that fit"])
        if any(record.scan and record.has_usual_axes for record in self.records):
            said.append(
                "To judge along a scanned setting, name it with --size-column or --control-column."
            )
        return said


def group_by_source(analyses: list[Analysis]) -> dict[str, list[Analysis]]:
    by_source: dict[str, list[Analysis]] = {}
    for analysis in analyses:
        by_source.setdefault(analysis.grid.source, []).append(analysis)
    return by_source


def _record(analysis: Analysis) -> TrainingRecord:
    assert analysis.grid.training is not None
    return analysis.grid.training


def _final_value(record: TrainingRecord) -> str:
    """Say how a seed's final values come from its logs."""
    average = record.setting("observables.tail_average")
    logs = (record.settings or {}).get("observables.tail_logs")
    if record.setting("training.stop_at") and not logs:
        return "that of its last log"
    logs = record.setting("observables.tail_logs")
    window = f"its last {logs} logs" if logs else "the last tenth of its logs"
    return f"the {average} over {window}"


def _accuracy_to_pass(record: TrainingRecord) -> float:
    return record.setting("training.stop_at") or record.setting("observables.grok_accuracy")


def _percentages(shares: Iterable[float]) -> str:
    return " or ".join(f"{100 * share:g}%" for share in sorted(set(shares)))


def _mean(values: pd.Series, style: str) -> str:
    mean = values.mean()
    return BLANK if pd.isna(mean) else format(mean, style)


def _count_generalising(steps: pd.Series) -> str:
    count = int(steps.count())
    if count == 0:
        return "No seed generalises."
    if count == len(steps):
        return "Every seed generalises."
    return f"{count:,} of {len(steps):,} seeds {'generalises' if count == 1 else 'generalise'}."


def _threshold(analysis: Analysis) -> list[str]:
    """Say where half the seeds generalise, at each size whose controls span that."""
    labels = analysis.grid.labels
    threshold = analysis.verdict.threshold
    by_size = threshold.by_size if threshold else ()
    places = [
        f"{labels.control} = {size.midpoint.value:.3g} for {labels.size} = {size.size:g}"
        for size in by_size
        if size.midpoint
    ]
    return [f"Half the seeds generalise at {listed(places)}."] if places else []


def _when(medians: pd.Series, verb: str) -> str:
    """Say at which steps the cells' median seeds do something, and in how many cells they do."""
    reached = medians[np.isfinite(medians)]
    if reached.empty:
        return f"never {verb}"
    first = reached.min()
    last = reached.max()
    steps = f"step {first:,.0f}" if first == last else f"steps {first:,.0f} to {last:,.0f}"
    if len(reached) < len(medians):
        return f"{verb} at {steps} (in {len(reached)} of {len(medians)} conditions)"
    return f"{verb} at {steps}"


def _quartiles(steps: pd.Series) -> str:
    """Write the median step with its quartiles. A seed that never got there counts as latest."""
    early = ensembles.censored_quantile(steps, 0.25)
    median = ensembles.censored_quantile(steps, 0.5)
    late = ensembles.censored_quantile(steps, 0.75)
    if np.isinf(median):
        return "not reached"
    last = "never" if np.isinf(late) else f"{late:,.0f}"
    return f"{median:,.0f}" if early == late else f"{median:,.0f} ({early:,.0f} to {last})"
