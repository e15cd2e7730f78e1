"""Both rule sets' chains of tests on one observable, of any samples or of trained networks."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY, CUTS, HALF
from fss.data.training_record import TrainingRecord
from fss.stats.resampled import Estimate, Resampled
from fss.verdict import training_time, validity
from fss.verdict.audit import transition, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.transition import Workings
from fss.verdict.conclusions import Flags, Verdict
from fss.verdict.paper import links
from fss.verdict.paper.links import PaperStatistics
from fss.verdict.study import Study
from fss.verdict.threshold.measurement import Measurement
from fss.verdict.training_time import StudiesInTime


@dataclass(frozen=True)
class Chains:
    """The paper's chain and the audit's on one observable, with what the report needs of them."""

    study: Study
    audited: Study
    """The study without the networks that never fitted. The paper's rules take them all."""
    statistics: PaperStatistics | None
    """It is None if there was too little data for the paper's rules."""
    workings: Workings
    verdict: Verdict

    @classmethod
    def run(
        cls, study: Study, audited: Study | None = None, extra_tests: Sequence[Check] = ()
    ) -> "Chains":
        """Judge `study` by the paper's rules, and by the audit with any `extra_tests`.

        The audit judges `audited` instead, if that is given.
        """
        audited = audited or study
        statistics = links.gather(study)
        audit, workings = transition.judge(audited, extra_tests)
        paper = links.judge(study, statistics)
        return cls(study, audited, statistics, workings, Verdict(paper, audit))

    @cached_property
    def boundary(self) -> Estimate | None:
        """The mean of the larger sizes' midpoints."""
        return training_time.boundary(self.study).interval if self.study.curves else None

    @cached_property
    def ratios(self) -> list[Resampled]:
        """For each audited size, the logarithm of the ratio whose crossing the audit tests."""
        phases = self.workings.phases
        origin = phases.origin if phases else 0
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
        # The audit uses a network only if both it and most of its condition fitted.
        self._usable = record.fitted & record.in_fitted_condition
        self._outcome_surface = measured.of_outcomes if measured and record.has_outcomes else None
        self._shift = None
        if self._outcome_surface and record.budget is not None:
            is_late = abs(record.generalised() - record.generalised(HALF.share))
            # Where most seeds fitted, one that did not has simply failed to generalise.
            late = self._study_of(is_late.where(record.in_fitted_condition))
            self._shift = training_time.threshold_shift(self._outcome_surface, late)

    def judge(self, column: str) -> Chains:
        """Judge a column of the seed table, with the checks of validity and of training time.

        Only the column's values count. A copy under another name gets the same verdict.
        """
        grid = self._grid
        record = self._record
        timed = self._timed_column(column)
        settling = training_time.check_settling(self._studies_in_time(timed), self._shift)
        chains = self.judge_samples(column, settling.checks)
        flags = (
            validity.fitting_flags(grid, record)
            | self._grokking_flag(column)
            | settling.flags
            | training_time.drift_flag(record, timed, grid.cells, self._study.rules.alpha)
            | chains.verdict.audit.flags
            | validity.setting_flags(record)
            | validity.censored_seeds_flag(grid)
        )
        audit = dataclasses.replace(chains.verdict.audit, flags=flags)
        has_threshold = record.has_outcomes and record.generalised().nunique() > 1
        return chains.with_verdict(audit=validity.allow_for_faults(audit, has_threshold))

    def judge_samples(self, column: str, extra_tests: Sequence[Check] = ()) -> Chains:
        """Judge a column as plain samples, except that the audit leaves out unfitted networks."""
        values = self._record.values(column)
        audited = None if self._usable.all() else self._study_of_usable(values)
        return Chains.run(self._study_of(values), audited, extra_tests)

    def _grokking_flag(self, column: str) -> Flags:
        if not self._outcome_surface:
            return {}
        values = self._record.values(column).where(self._usable)
        outcomes = self._record.generalised()
        # A smooth accuracy hardly differs across the mark, but it cannot miss grokking.
        negligible = 0 if column == ACCURACY else self._study.rules.negligible_contrast
        return validity.grokking_flag(
            self._grid, values, outcomes, self._outcome_surface, negligible
        )

    def _timed_column(self, column: str) -> str | None:
        """Return the name under which the column's values are known at earlier times, if any."""
        if self._record.column(HALF.column(column)) is not None:
            return column
        return self._record.timed_like(self._record.values(column))

    def _studies_in_time(self, column: str | None) -> StudiesInTime | None:
        if column is None or (final := self._record.column(column)) is None:
            return None
        earlier = {}
        for cut in CUTS:
            if (values := self._record.column(cut.column(column))) is not None:
                earlier[cut] = self._study_of_usable(values)
        return StudiesInTime(column, self._study_of_usable(final), earlier)

    def _study_of(self, values: pd.Series) -> Study:
        return self._study.with_samples(self._grid.samples(values))

    def _study_of_usable(self, values: pd.Series) -> Study:
        return self._study_of(values.where(self._usable))
