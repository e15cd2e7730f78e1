"""Everything that is worked out about one grid."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from fss.data import ensembles, summaries
from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, TimeCut
from fss.stats.resampled import Resampled
from fss.verdict import exponents, threshold
from fss.verdict.chain import Chain, Networks
from fss.verdict.conclusions import Remedy, Verdict
from fss.verdict.exponents import Exponents
from fss.verdict.order_details import OrderDetails
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from observables.user_code import Pointer

CAMPAIGN_LOOKS = 5
"""A campaign's tests share `alpha` among this many looks, as in Pocock's design (1977).

Each look doubles the samples, so five span a factor of 16. Looks are correlated, which leaves room
for a few more.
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


@dataclass(frozen=True, eq=False)
class Analysis:
    """The verdict is worked out at once, and what only a report shows when it is asked for."""

    grid: Grid
    main: Chain
    threshold: ThresholdFit | None
    networks: Networks | None

    @property
    def verdict(self) -> Verdict:
        return self.main.verdict

    @property
    def remedies(self) -> list[Remedy]:
        """For whatever is still undecided. An invalid experiment is not mended by more of it."""
        audit, threshold = self.verdict.audit, self.verdict.threshold
        if self.threshold and not self.networks:
            return list(self.threshold.verdict.remedies)
        first: list[Remedy] = ["networks that fit"] if "not_fitted" in audit.flags else []
        remedies = dict.fromkeys(
            (*first, *audit.remedies, *(threshold.remedies if threshold else ()))
        )
        if audit.flags.keys() & {"not_fitted", "value_misses_grokking"}:
            remedies.pop("larger sizes", None)
        return list(remedies)

    @cached_property
    def cuts(self) -> dict[TimeCut, Chain]:
        """The chain on shorter training."""
        if not (self.networks and (record := self.grid.training)):
            return {}
        columns = {cut: cut.column(record.observable) for cut in CUTS}
        known = {cut: name for cut, name in columns.items() if record.column(name) is not None}
        return {cut: self.networks.plain_chain(name) for cut, name in known.items()}

    @cached_property
    def earlier_thresholds(self) -> dict[TimeCut, ThresholdFit]:
        if not (self.networks and self.networks.shift):
            return {}
        return {cut: self.networks.threshold_at(cut) for cut in CUTS}

    @cached_property
    def relative_widths(self) -> Resampled:
        assert self.threshold is not None
        return threshold.relative_widths(self.threshold.sigmoids)

    @cached_property
    def times(self) -> dict[str, pd.DataFrame]:
        """For each column of steps that is known, its quartiles in each cell."""
        if (record := self.grid.training) is None:
            return {}
        known = [name for name in summaries.TIMES if record.column(name) is not None]
        cells = self.grid.rows[record.survived]
        return {name: ensembles.times(cells, record.seeds[name][record.survived]) for name in known}

    @cached_property
    def cutoffs(self) -> dict[str, Chain]:
        return self._chains(summaries.CUTOFFS)

    @cached_property
    def screened(self) -> dict[str, Chain]:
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

    def _chains(self, columns: Iterable[str]) -> dict[str, Chain]:
        """On those of these columns of the seed table that have enough values."""
        if not (self.networks and self.main.statistics and (record := self.grid.training)):
            return {}
        found = {x: self.networks.chain(x) for x in columns if record.column(x) is not None}
        return {name: chain for name, chain in found.items() if chain.statistics}


def study_of(grid: Grid, rules: Rules, dimension: float | None) -> Study:
    if grid.is_campaign:
        rules = dataclasses.replace(rules, alpha=max(1e-6, rules.alpha / CAMPAIGN_LOOKS))
    return Study.of(grid.samples(), rules, dimension, grid.is_campaign or bool(grid.training))


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    record, networks = grid.training, None
    study = study_of(grid, rules, dimension)
    if record:
        networks = Networks(grid, record, study)
        chain, fit = networks.chain(record.observable), networks.threshold
    else:
        fit = ThresholdFit.of(study) if grid.is_yes_or_no else None
        chain = Chain.run(study).with_verdict(threshold=fit.verdict if fit else None)
    flags = dict(chain.verdict.audit.flags)
    if "variance_falls" in flags and not record:
        flags["variance_falls"] += (
            "; if the value is an average over the system, as a magnetisation is, it does so even "
            "at a transition, and --dimension is needed"
        )
    if absent := int(grid.rows["value"].isna().sum()):
        flags["diverged_seeds"] = f"{absent} seeds diverged or have no value, and were left out"
    if grid.is_campaign:
        flags["campaign"] = (
            "a campaign chose these points and judged them repeatedly, so each test is held to the "
            f"stricter level of {study.rules.alpha:g}; the intervals are not widened for that"
        )
    if not grid.complete:
        flags["incomplete"] = "some conditions are unfinished, so the verdict may change"
    audit = dataclasses.replace(chain.verdict.audit, flags=flags)
    return Analysis(grid, chain.with_verdict(audit=audit), fit, networks)
