"""The analysis of one grid: its verdict, and every other number that its report shows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fss.data import ensembles, summaries
from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, TimeCut
from fss.verdict import dependence, exponents, findings
from fss.verdict.chains import Chains, Networks
from fss.verdict.conclusions import Verdict, WithoutCollapses
from fss.verdict.exponents import Exponents
from fss.verdict.order_details import OrderDetails
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import measurement
from fss.verdict.threshold.measurement import Measurement
from observables.column_names import COLLAPSED_SHARE
from observables.experiment import protocols
from observables.experiment.pointers import Pointer

SCREENED = (
    "train_loss",
    "test_loss",
    "train_accuracy",
    "test_accuracy",
    "weight_norm",
    "grad_norm",
    *summaries.SPECTRAL,
    "fourier",
)
"""The other observables that the report also judges, where the seed table has them."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """One grid's results. `analyse` computes the verdict, and the rest is computed on first use."""

    grid: Grid
    main: Chains
    """The tests of the judged value."""
    measured: Measurement | None
    """The threshold's surfaces, if the values can have one."""
    networks: Networks | None
    """It is None unless the samples are trained networks."""

    @property
    def verdict(self) -> Verdict:
        return self.main.verdict

    @cached_property
    def cuts(self) -> dict[TimeCut, Chains]:
        """The tests of the judged value, had training ended at each earlier time."""
        if not (self.networks and (record := self.grid.training)):
            return {}
        columns = {cut: cut.column(record.observable) for cut in CUTS}
        known = {cut: name for cut, name in columns.items() if record.column(name) is not None}
        return {cut: self.networks.judge_samples(name) for cut, name in known.items()}

    @cached_property
    def times(self) -> dict[str, pd.DataFrame]:
        """For each column of steps that is known, its quartiles in each cell."""
        if (record := self.grid.training) is None:
            return {}
        columns = {"fit_step": record.column("fit_step")}
        if record.has_outcomes and record.generalise_steps.notna().any():
            columns["generalise_step"] = record.generalise_steps
        cells = self.grid.rows[record.survived]
        return {
            name: ensembles.times(cells, steps[record.survived])
            for name, steps in columns.items()
            if steps is not None
        }

    @cached_property
    def cutoffs(self) -> dict[str, Chains]:
        """The tests of the HTC with other numbers of directions in its head, by column."""
        return self._chains(summaries.CUTOFFS)

    @cached_property
    def screened(self) -> dict[str, Chains]:
        """The tests of the other observables, the user's own included, by column."""
        record = self.grid.training
        logged = record.setting("observables.custom") if record else ()
        return self._chains([*SCREENED, *(Pointer.parse(each).name for each in logged)])

    @cached_property
    def order(self) -> list[OrderDetails]:
        return [OrderDetails.of(self.main.study, curve) for curve in self.main.study.curves]

    @cached_property
    def exponents(self) -> Exponents | None:
        return (
            exponents.explore(self.main.study, self.main.statistics)
            if self.main.statistics
            else None
        )

    def _chains(self, columns: Iterable[str]) -> dict[str, Chains]:
        """Judge those of these columns of the seed table that have enough values."""
        if not (self.networks and self.main.statistics and (record := self.grid.training)):
            return {}
        judged = {x: self.networks.judge(x) for x in columns if record.column(x) is not None}
        return {name: chains for name, chains in judged.items() if chains.statistics}


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    """Measure a grid's threshold, and judge its value by both rule sets.

    `dimension` is as in `Study`. Raises UserError if it is outside its limits.
    """
    record = grid.training
    study = Study.of(grid.samples(), rules, dimension, independent=bool(record))
    measured = None
    # With a dimension, single values between 0 and 1 are an order parameter and no accuracies.
    if dimension is None or record or grid.is_yes_or_no or grid.starts:
        measured = measurement.measure(grid, rules.resamples, study.bootstrap.correlation_time)
    networks = Networks(grid, record, study, measured) if record else None
    chains = networks.judge(record.observable) if networks and record else Chains.run(study)
    flags = dict(chains.verdict.audit.flags)
    if findings.VarianceFalls.name in flags and not record:
        flags |= findings.by_name(findings.VarianceFalls(may_need_dimension=True))
    absent = int(grid.rows["value"].isna().sum())
    failed = sum(each.failed_starts for each in record.of_each_start) if record else 0
    flags |= findings.by_name(
        findings.FailedStarts(failed) if failed else None,
        findings.DivergedSeeds(absent) if absent else None,
        findings.CensoredTimes(**vars(grid.censoring)) if grid.censoring else None,
        None if grid.complete else findings.Incomplete(),
    )
    audit = dataclasses.replace(chains.verdict.audit, flags=flags)
    chains = chains.with_verdict(
        audit=audit,
        threshold=measured.threshold if measured else None,
        hysteresis=measured.hysteresis if measured else None,
        dependence=dependence.measure(chains.audited),
        without_collapses=_without_collapses(grid, networks) if networks else None,
    )
    return Analysis(grid, chains, measured, networks)


def _without_collapses(grid: Grid, networks: Networks) -> WithoutCollapses | None:
    record = grid.training
    if not (record and record.judges_order_parameter and record.protocol == protocols.PAPER):
        return None
    steady = record.column(summaries.STEADY)
    shares = record.column(COLLAPSED_SHARE)
    if steady is None or shares is None:
        return None
    before = record.values(record.observable).groupby(grid.cells).var().mean()
    if not before > 0:
        return None
    after = steady.groupby(grid.cells).var().fillna(0).mean()
    verdict = networks.judge(summaries.STEADY).verdict
    transitions = (verdict.paper.transition, verdict.audit.transition)
    return WithoutCollapses(float(shares.mean()), float(after / before), *transitions)
