"""Both rule sets' chains of tests on one observable, of any samples or of trained networks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY, CUTS, HALF, TimeCut
from fss.data.training_record import TrainingRecord
from fss.stats.resampled import Estimate, Resampled
from fss.verdict import findings, training_time, validity
from fss.verdict.audit import transition, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import Verdict
from fss.verdict.paper import links
from fss.verdict.paper.links import PaperStatistics
from fss.verdict.study import Study
from fss.verdict.threshold.measurement import Measurement
from fss.verdict.training_time import TimeTest
from fss.verdict.validity import Fitting


@dataclass(frozen=True)
class Chains:
    """The paper's chain and the audit's on one observable, with what the figures need of them."""

    study: Study
    audited: Study
    """The study without the networks that never fitted. The paper's rules take them all."""
    statistics: PaperStatistics | None
    phases: Phases | None
    """This and `statistics` are None if there was too little data for their rule set."""
    verdict: Verdict

    @classmethod
    def run(
        cls, study: Study, audited: Study | None = None, extra_tests: Sequence[Check] = ()
    ) -> "Chains":
        """Judge `study` by the paper's rules, and by the audit with any `extra_tests`.

        The audit judges `audited` instead, if that is given.
        """
        statistics, audited = links.gather(study), audited or study
        audit, phases = transition.judge(audited, extra_tests)
        return cls(
            study, audited, statistics, phases, Verdict(links.judge(study, statistics), audit)
        )

    @cached_property
    def midpoints(self) -> list[Resampled]:
        """For each size, the control at which the mean is halfway up."""
        return [curve.midpoint() for curve in self.study.curves]

    @cached_property
    def boundary(self) -> Estimate | None:
        """The mean of the larger sizes' midpoints."""
        return training_time.boundary(self.study).interval if self.study.curves else None

    @cached_property
    def ratios(self) -> list[Resampled]:
        """For each audited size, the logarithm of the ratio whose crossing the audit tests."""
        origin = self.phases.origin if self.phases else 0
        return [two_phases.log_ratio(curve, origin) for curve in self.audited.curves]

    def with_verdict(self, **changes: Any) -> "Chains":
        return dataclasses.replace(self, verdict=dataclasses.replace(self.verdict, **changes))


class Networks:
    """A grid of trained networks, which can be judged on any of their observables.

    It works out once what all observables share: which networks fitted, and how far the threshold
    of generalisation moved in training.
    """

    def __init__(
        self, grid: Grid, record: TrainingRecord, study: Study, measured: Measurement | None
    ) -> None:
        self._grid = grid
        self._record = record
        self._study = study
        self._fitting = Fitting.of(record)
        self._of_generalising = measured.of_outcomes if measured and record.has_outcomes else None
        self._shift = None
        if self._of_generalising and record.budget is not None:
            late = self._of_outcomes(abs(record.generalised() - record.generalised(HALF.share)))
            self._shift = training_time.threshold_shift(self._of_generalising, late)

    def judge(self, column: str) -> Chains:
        """Judge a column of the seed table, with the checks of validity and of training time.

        Only the column's values count. A copy under another name gets the same verdict.
        """
        grid, record, values = self._grid, self._record, self._record.values(column)
        timed = (
            column if record.column(HALF.column(column)) is not None else record.timed_like(values)
        )
        time = TimeTest.of(timed, self._in_time(timed), self._shift)
        chains = self.judge_samples(column, [time.check] if time.check else [])

        flags = self._fitting.flags(grid)
        if surface := self._of_generalising:
            usable = values.where(self._fitting.usable)
            negligible = self._study.rules.negligible_contrast
            miss = validity.grokking_flag(grid, usable, record.generalised(), surface, negligible)
            # A smooth accuracy hardly differs across the mark, but it cannot miss grokking.
            if not (column == ACCURACY and isinstance(miss, findings.LowContrast)):
                flags |= findings.by_name(miss)
        drift = training_time.drift_flag(record, timed, grid.cells, self._study.rules.alpha)
        audit = chains.verdict.audit
        flags |= findings.by_name(time.flag, drift) | audit.flags | validity.cautions(record)
        has_threshold = record.has_outcomes and record.generalised().nunique() > 1
        audit = validity.allow_for_faults(dataclasses.replace(audit, flags=flags), has_threshold)
        return chains.with_verdict(audit=audit)

    def judge_samples(self, column: str, extra_tests: Sequence[Check] = ()) -> Chains:
        """Judge a column as plain samples, except that the audit leaves out unfitted networks."""
        values = self._record.values(column)
        audited = None if self._fitting.usable.all() else self._of_usable(values)
        return Chains.run(self._study.of_other(self._grid.samples(values)), audited, extra_tests)

    def _in_time(self, column: str | None) -> dict[TimeCut | None, Study]:
        """Return the column's study at each earlier time known, and under None at the end."""
        if column is None:
            return {}
        names: dict[TimeCut | None, str] = {None: column, **{c: c.column(column) for c in CUTS}}
        columns = {cut: self._record.column(name) for cut, name in names.items()}
        return {
            cut: self._of_usable(values) for cut, values in columns.items() if values is not None
        }

    def _of_usable(self, values: pd.Series) -> Study:
        return self._study.of_other(self._grid.samples(values.where(self._fitting.usable)))

    def _of_outcomes(self, outcomes: pd.Series) -> Study:
        """Return the study of yes-or-no outcomes, in the conditions where most seeds fitted.

        There, a seed that did not fit has simply failed to generalise.
        """
        return self._study.of_other(self._grid.samples(outcomes.where(self._fitting.cells)))
