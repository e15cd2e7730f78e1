"""The analysis of one grid: its verdict, and every other number that its report shows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fss.data import ensembles, summaries
from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, TimeCut
from fss.stats.resampled import Resampled
from fss.verdict import exponents, findings, threshold
from fss.verdict.chains import Chains, Networks, hysteresis_of
from fss.verdict.conclusions import Remedy, Verdict
from fss.verdict.exponents import Exponents
from fss.verdict.hysteresis import HysteresisFit
from fss.verdict.order_details import OrderDetails
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.user_code import Pointer

CAMPAIGN_LOOKS = 5
"""A campaign's tests share `alpha` among this many looks, as in Pocock's design.

See Biometrika 64, 191, 1977. `fss/advice/open_questions.py` says how a campaign keeps to that.
"""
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
    threshold: ThresholdFit | None
    networks: Networks | None
    """It is None unless the samples are trained networks."""
    hysteresis: HysteresisFit | None = None

    @property
    def verdict(self) -> Verdict:
        return self.main.verdict

    @property
    def remedies(self) -> list[Remedy]:
        """What would help to decide whatever is still open.

        Larger sizes are left out if the experiment has a fault, since more of it mends nothing.
        """
        audit, threshold = self.verdict.audit, self.verdict.threshold
        if self.threshold and not self.networks:
            return list(self.threshold.verdict.remedies)
        has_unfitted = findings.NotFitted.name in audit.flags
        first: list[Remedy] = ["networks that fit"] if has_unfitted else []
        remedies = dict.fromkeys(
            (*first, *audit.remedies, *(threshold.remedies if threshold else ()))
        )
        if audit.faults:
            remedies.pop("larger sizes", None)
        return list(remedies)

    @cached_property
    def cuts(self) -> dict[TimeCut, Chains]:
        """The tests of the judged value, had training ended at each earlier time."""
        if not (self.networks and (record := self.grid.training)):
            return {}
        columns = {cut: cut.column(record.observable) for cut in CUTS}
        known = {cut: name for cut, name in columns.items() if record.column(name) is not None}
        return {cut: self.networks.judge_samples(name) for cut, name in known.items()}

    @cached_property
    def earlier_thresholds(self) -> dict[TimeCut, ThresholdFit]:
        if not (self.networks and self.networks.shift):
            return {}
        return {cut: self.networks.threshold_at(cut) for cut in CUTS}

    @cached_property
    def relative_widths(self) -> Resampled:
        assert self.threshold is not None
        return threshold.relative_widths(self.threshold.judged)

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


def study_of(grid: Grid, rules: Rules, dimension: float | None) -> Study:
    """Return the study of the grid's judged value, at a stricter level if it is a campaign's."""
    if grid.is_campaign:
        rules = dataclasses.replace(rules, alpha=max(1e-6, rules.alpha / CAMPAIGN_LOOKS))
    return Study.of(grid.samples(), rules, dimension, grid.is_campaign or bool(grid.training))


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    """Judge a grid by both rule sets, and its threshold if it has yes-or-no outcomes.

    `dimension` is as in `Study`. Raises UserError if it is outside its limits.
    """
    record, networks = grid.training, None
    study = study_of(grid, rules, dimension)
    if record:
        networks = Networks(grid, record, study)
        chains, fit = networks.judge(record.observable), networks.threshold
        loop = networks.hysteresis
    else:
        loop = hysteresis_of(grid.starts, study.rules) if grid.starts else None
        fit = ThresholdFit.of(study) if grid.is_yes_or_no else None
        chains = Chains.run(study).with_verdict(threshold=fit.verdict if fit else None)
    flags = dict(chains.verdict.audit.flags)
    if findings.VarianceFalls.name in flags and not record:
        flags |= findings.by_name(findings.VarianceFalls(may_need_dimension=True))
    absent = int(grid.rows["value"].isna().sum())
    failed = sum(each.failed_starts for each in record.of_each_start) if record else 0
    flags |= findings.by_name(
        findings.FailedStarts(failed) if failed else None,
        findings.DivergedSeeds(absent) if absent else None,
        findings.CensoredTimes(**vars(grid.censoring)) if grid.censoring else None,
        findings.ChosenByCampaign(study.rules.alpha) if grid.is_campaign else None,
        None if grid.complete else findings.Incomplete(),
    )
    audit = dataclasses.replace(chains.verdict.audit, flags=flags)
    chains = chains.with_verdict(audit=audit, hysteresis=loop.verdict if loop else None)
    return Analysis(grid, chains, fit, networks, loop)
