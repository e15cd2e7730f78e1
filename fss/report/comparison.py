"""The result of a sweep that is no finite-size study: when its networks fit and generalise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fss.data import ensembles
from fss.data.grids import Grid
from fss.data.summaries import ORDER_PARAMETER
from fss.data.time_cuts import ACCURACY
from fss.data.training_record import TrainingRecord
from fss.report import narrative
from fss.report.formats import Table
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
    one control. A variant is there to be compared, unless it has enough of both for a verdict.
    """
    record = grid.training
    if record is None or not record.has_outcomes or grid.starts:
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

    @classmethod
    def of_each_sweep(cls, analyses: list[Analysis]) -> list["Comparison"]:
        by_sweep: dict[str, list[Analysis]] = {}
        for analysis in analyses:
            by_sweep.setdefault(_record(analysis).sweep, []).append(analysis)
        return [cls(sweep, own) for sweep, own in by_sweep.items()]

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
        labels, record = self.analyses[0].grid.labels, self.records[0]
        header = ["Grid", labels.size, labels.control, "Seeds that generalise", "Steps to fit"]
        header += ["Steps to generalise", "Final held-out accuracy", "Logs in collapse"]
        has_own_value = record.observable not in (ORDER_PARAMETER, ACCURACY)
        header += [f"Mean {record.observable}"] * has_own_value
        rows = []
        for analysis, seeds in self._seeds.items():
            for (size, control), cell in seeds.groupby(["size", "control"]):
                accuracy, value = cell["accuracy"].mean(), cell["value"].mean()
                row = [self._labels[analysis], f"{size:g}", f"{control:g}"]
                row.append(f"{cell['generalise'].count()} of {len(cell)}")
                row.append(_quartiles(cell["fit"]) if "fit_step" in record.seeds else "–")
                row.append(_quartiles(cell["generalise"]))
                row.append("–" if pd.isna(accuracy) else f"{accuracy:.1%}")
                collapsed = cell["collapsed"].mean()
                row.append("–" if pd.isna(collapsed) else f"{collapsed:.0%}")
                rows.append(row + ["–" if pd.isna(value) else f"{value:.4g}"] * has_own_value)
        first = 0 if len(self.analyses) > 1 else 1
        return Table(name, header[first:], [row[first:] for row in rows], keys=3 - first)

    @property
    def key(self) -> str:
        """The sentences that say what the table's steps are."""
        fits = {each.setting("observables.train_accuracy") for each in self.records}
        passes = set(map(_accuracy_to_pass, self.records))
        fit, generalise = (
            " or ".join(f"{100 * x:g}%" for x in sorted(each)) for each in (fits, passes)
        )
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
        words = {
            each: [*each.grid.name.removeprefix(self.sweep).split("/"), each.grid.operation]
            for each in self.analyses
        }
        shared = set.intersection(*map(set, words.values()))
        return {
            each: " ".join(word for word in own if word and word not in shared) or self.sweep
            for each, own in words.items()
        }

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
        steps = pd.concat(self._seeds.values())["generalise"]
        count = int(steps.count())
        some = f"{count:,} of {len(steps):,} seeds {'generalises' if count == 1 else 'generalise'}"
        share = {0: "No seed generalises", len(steps): "Every seed generalises"}.get(count, some)
        if len(self.analyses) == 1:
            (only,) = self._seeds
            return [f"{share}.", f"The median seed {self._timing(only)}.", *_threshold(only)]
        if len(self._seeds) <= _MOST_NAMED:
            timings = (
                f"With {self._labels[x]}, the median seed {self._timing(x)}." for x in self._seeds
            )
            return [f"{share}.", *timings]
        soonest = min(self._seeds, key=lambda each: self._medians(each, "generalise").min())
        if np.isinf(self._medians(soonest, "generalise").min()):
            return [f"{share}."]
        label, timing = self._labels[soonest], self._timing(soonest)
        return [f"{share}.", f"The soonest is {label}, where the median seed {timing}."]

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
        return [
            text if len(labels) == len(self.analyses) else f"{listed(labels)}: {text}"
            for text, labels in concerned.items()
        ]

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


def _threshold(analysis: Analysis) -> list[str]:
    """Say where half the seeds generalise, at each size whose controls span that."""
    labels, threshold = analysis.grid.labels, analysis.verdict.threshold
    places = [
        f"{labels.control} = {each.midpoint.value:.3g} for {labels.size} = {each.size:g}"
        for each in (threshold.by_size if threshold else ())
        if each.midpoint
    ]
    return [f"Half the seeds generalise at {listed(places)}."] if places else []


def _when(medians: pd.Series, verb: str) -> str:
    """Say at which steps the cells' median seeds do something, and in how many cells they do."""
    reached = medians[np.isfinite(medians)]
    if reached.empty:
        return f"never {verb}"
    first, last = reached.min(), reached.max()
    steps = f"step {first:,.0f}" if first == last else f"steps {first:,.0f} to {last:,.0f}"
    some = f" (in {len(reached)} of {len(medians)} conditions)" * (len(reached) < len(medians))
    return f"{verb} at {steps}{some}"


def _quartiles(steps: pd.Series) -> str:
    """Write the median step with its quartiles. A seed that never got there counts as latest."""
    early, median, late = (ensembles.censored_quantile(steps, x) for x in (0.25, 0.5, 0.75))
    if np.isinf(median):
        return "not reached"
    last = "never" if np.isinf(late) else f"{late:,.0f}"
    return f"{median:,.0f}" if early == late else f"{median:,.0f} ({early:,.0f} to {last})"
