"""Both rule sets on one observable: of any samples, or of trained networks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, HALF, TimeCut
from fss.data.training_record import TrainingRecord
from fss.stats.resampled import Estimate, Resampled
from fss.verdict import training_time, validity
from fss.verdict.audit import transition, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import Threshold, Verdict
from fss.verdict.paper import links
from fss.verdict.paper.links import PaperStatistics
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from fss.verdict.training_time import ThresholdShift, TimeTest
from fss.verdict.validity import Fitting


@dataclass(frozen=True)
class Chain:
    study: Study
    audited: Study
    """Without the samples that are no evidence. The paper's rules take them all."""
    statistics: PaperStatistics | None
    phases: Phases | None
    verdict: Verdict

    @classmethod
    def run(cls, study: Study, audited: Study | None = None, more: Sequence[Check] = ()) -> "Chain":
        evidence, audited = links.gather(study), audited or study
        audit, phases = transition.judge(audited, more)
        return cls(study, audited, evidence, phases, Verdict(links.judge(study, evidence), audit))

    @cached_property
    def midpoints(self) -> list[Resampled]:
        """For each size, the control at which the mean is halfway up."""
        return [curve.midpoint() for curve in self.study.curves]

    @cached_property
    def boundary(self) -> Estimate | None:
        return training_time.boundary(self.study).interval if self.study.curves else None

    @cached_property
    def ratios(self) -> list[Resampled]:
        """For each audited size, the logarithm of the ratio whose crossing the audit tests."""
        origin = self.phases.origin if self.phases else 0
        return [two_phases.log_ratio(curve, origin) for curve in self.audited.curves]

    def with_verdict(self, **changes: Any) -> "Chain":
        return dataclasses.replace(self, verdict=dataclasses.replace(self.verdict, **changes))


class Networks:
    """A grid of trained networks: what holds for all their observables, and a chain on any."""

    def __init__(self, grid: Grid, record: TrainingRecord, study: Study) -> None:
        self._grid, self._record, self._study = grid, record, study
        self._fitting = Fitting.of(grid, record)
        self.threshold: ThresholdFit | None = None
        self.shift: ThresholdShift | None = None
        if record.has_outcomes:
            self.threshold = ThresholdFit.of(self._of_outcomes(record.grokked()), grid.sizes)
            if self.threshold.sigmoids and record.budget is not None:
                late = self._of_outcomes(record.grokked() - record.grokked(HALF.share))
                self.shift = ThresholdShift.of(self.threshold, late)

    @cached_property
    def threshold_verdict(self) -> Threshold | None:
        if self.threshold is None:
            return None
        verdict = self.threshold.verdict
        if self.shift:
            verdict = self.shift.added_to(verdict)
        elif self._record.budget is not None:
            verdict = dataclasses.replace(verdict, time="inconclusive")
        if not self._fitting.cells.all() and "inconclusive" in (verdict.sharp, verdict.location):
            others = (each for each in verdict.remedies if each != "larger sizes")
            verdict = dataclasses.replace(verdict, remedies=("networks that fit", *others))
        return verdict

    def threshold_at(self, cut: TimeCut) -> ThresholdFit:
        return ThresholdFit.of(self._of_outcomes(self._record.grokked(cut.share)))

    def chain(self, column: str) -> Chain:
        """The column's name plays no part, only its values."""
        grid, record, values = self._grid, self._record, self._record.values(column)
        timed = (
            column if record.column(HALF.column(column)) is not None else record.timed_like(values)
        )
        time = TimeTest.of(timed, self._in_time(timed), self.shift)
        chain = self.plain_chain(column, [time.check] if time.check else [])

        flags = self._fitting.flags(grid)
        if self.threshold:
            evidence = values.where(self._fitting.usable)
            if reason := validity.miss(grid, evidence, record.grokked(), self.threshold):
                flags["value_misses_grokking"] = reason
        audit = chain.verdict.audit
        drift = training_time.drift_flags(record, timed, grid.cells, self._study.rules.alpha)
        others = time.flags | drift | audit.flags | validity.cautions(record)
        has_threshold = bool(self.threshold) and record.grokked().nunique() > 1
        audit = validity.applied(dataclasses.replace(audit, flags=others), flags, has_threshold)
        return chain.with_verdict(audit=audit, threshold=self.threshold_verdict)

    def plain_chain(self, column: str, more: Sequence[Check] = ()) -> Chain:
        values = self._record.values(column)
        audited = None if self._fitting.usable.all() else self._of_usable(values)
        return Chain.run(self._study.of_other(self._grid.samples(values)), audited, more)

    def _in_time(self, column: str | None) -> dict[TimeCut | None, Study]:
        if column is None:
            return {}
        names: dict[TimeCut | None, str] = {None: column, **{c: c.column(column) for c in CUTS}}
        found = {cut: self._record.column(name) for cut, name in names.items()}
        return {cut: self._of_usable(values) for cut, values in found.items() if values is not None}

    def _of_usable(self, values: pd.Series) -> Study:
        return self._study.of_other(self._grid.samples(values.where(self._fitting.usable)))

    def _of_outcomes(self, outcomes: pd.Series) -> Study:
        """Where most seeds fit, one that does not has simply failed to generalise."""
        return self._study.of_other(self._grid.samples(outcomes.where(self._fitting.cells)))
