"""The analysis of one grid: its verdict, and every other number that its report shows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fss.data import ensembles, summaries
from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, TimeCut
from fss.verdict import dependence, exponents, timing, validity
from fss.verdict.audit import order
from fss.verdict.audit.order import OrderDetails
from fss.verdict.chains import Chains, Networks
from fss.verdict.conclusions import Verdict, WithoutCollapses
from fss.verdict.exponents import Exponents
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study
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
        judged = {}
        for cut in CUTS:
            column = cut.column(record.observable)
            if record.column(column) is not None:
                judged[cut] = self.networks.judge_samples(column)
        return judged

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
        own_columns = [Pointer.parse(pointer).name for pointer in logged]
        return self._chains([*SCREENED, *own_columns])

    @cached_property
    def order(self) -> list[OrderDetails]:
        return [order.describe_size(self.main.study, curve) for curve in self.main.study.curves]

    @cached_property
    def exponents(self) -> Exponents | None:
        if self.main.statistics is None:
            return None
        return exponents.explore(self.main.study, self.main.statistics)

    def _chains(self, columns: Iterable[str]) -> dict[str, Chains]:
        """Judge those of these columns of the seed table that have enough values."""
        if not (self.networks and self.main.statistics and (record := self.grid.training)):
            return {}
        known = [name for name in columns if record.column(name) is not None]
        judged = {name: self.networks.judge(name) for name in known}
        return {name: chains for name, chains in judged.items() if chains.statistics}


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    """Measure a grid's threshold, and judge its value by both rule sets.

    `dimension` is as in `Study`. Raises UserError if it is outside its limits.
    """
    record = grid.training
    study = prepare_study(grid.samples(), rules, dimension, independent=bool(record))
    measured = None
    # With a dimension, single values between 0 and 1 are an order parameter and no accuracies.
    if dimension is None or record or grid.is_yes_or_no or grid.starts:
        measured = measurement.measure(grid, rules.resamples, study.bootstrap.correlation_time)
    if record:
        networks = Networks(grid, record, study, measured)
        chains = networks.judge(record.observable)
    else:
        networks = None
        chains = Chains.run(study)
    flags = chains.verdict.audit.flags | validity.missing_sample_flags(grid)
    if "variance_falls" in flags and not record:
        flags["variance_falls"] += (
            "; if the value is an average over the system, as a magnetisation is, it does so even "
            "at a transition, and --dimension is needed"
        )
    chains = chains.with_verdict(
        audit=dataclasses.replace(chains.verdict.audit, flags=flags),
        threshold=measured.threshold if measured else None,
        hysteresis=measured.hysteresis if measured else None,
        dependence=dependence.measure(chains.audited),
        without_collapses=_without_collapses(grid, networks) if networks else None,
        timing=timing.measure(grid) if dimension is None or record else None,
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
    return WithoutCollapses(
        collapsed_share=float(shares.mean()),
        variance_share=float(after / before),
        paper=verdict.paper.transition,
        audit=verdict.audit.transition,
    )
