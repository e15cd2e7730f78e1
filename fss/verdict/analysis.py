"""Everything that is worked out about one grid."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field

from fss.data import summaries
from fss.data.grids import Grid
from fss.data.time_cuts import CUTS, TimeCut
from fss.stats.curves import Curve
from fss.stats.resampled import Estimate, Resampled
from fss.verdict import exponents, training_time
from fss.verdict.audit import transition
from fss.verdict.audit.significant_crossings import SignificantCrossings
from fss.verdict.conclusions import Verdict
from fss.verdict.exponents import Exponents
from fss.verdict.order_details import OrderDetails
from fss.verdict.paper import links
from fss.verdict.paper.links import Evidence
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from fss.verdict.training_time import Grokking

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


@dataclass(frozen=True)
class Chain:
    """Both rule sets on one observable."""

    study: Study
    evidence: Evidence | None
    significant: SignificantCrossings | None
    verdict: Verdict
    midpoints: list[Resampled]
    """For each size, the control at which the mean is halfway up."""
    boundary: Estimate | None

    @classmethod
    def run(cls, study: Study) -> "Chain":
        evidence = links.gather(study)
        audited, significant = transition.judge(study)
        return cls(
            study,
            evidence,
            significant,
            Verdict(links.judge(study, evidence), audited),
            [curve.midpoint() for curve in study.curves],
            training_time.boundary(study).interval if study.curves else None,
        )


@dataclass(frozen=True, eq=False)
class Analysis:
    grid: Grid
    main: Chain
    cuts: dict[TimeCut, Chain]
    every_curve: list[Curve]
    """Of all the samples, those too few for the chain included."""
    grokking: Grokking | None = None
    cutoffs: dict[str, Chain] = field(default_factory=dict)
    screened: dict[str, Chain] = field(default_factory=dict)
    order: list[OrderDetails] = field(default_factory=list)
    exponents: Exponents | None = None

    @property
    def verdict(self) -> Verdict:
        return self.main.verdict


def main_chain(
    grid: Grid, rules: Rules, dimension: float | None
) -> tuple[Chain, dict[TimeCut, Chain]]:
    """The grid's verdict, and the chains on shorter training that went into it."""
    record = grid.training
    study = Study.of(grid.samples(), rules, dimension, independent=record is not None)
    chain, cuts = Chain.run(study), {}
    verdict = chain.verdict.audit
    if record and record.judges_order_parameter:
        columns = {cut.column(record.observable): cut for cut in CUTS}
        cuts = {columns[name]: each for name, each in _chains(grid, study, columns).items()}
        shorter = {cut: each.study for cut, each in cuts.items()}
        verdict = training_time.audit(verdict, record, study, shorter)
    flags = dict(verdict.flags)
    if absent := int(grid.rows["value"].isna().sum()):
        flags["diverged_seeds"] = f"{absent} seeds diverged or have no value, and were left out"
    if not grid.complete:
        flags["incomplete"] = "some conditions are unfinished, so the verdict may change"
    verdict = dataclasses.replace(verdict, flags=flags)
    return dataclasses.replace(chain, verdict=Verdict(chain.verdict.paper, verdict)), cuts


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    main, cuts = main_chain(grid, rules, dimension)
    study = main.study
    every_curve = [Curve.of(series, study.bootstrap) for series in study.samples.series]
    if main.evidence is None:
        return Analysis(grid, main, cuts, every_curve)
    grokking = None
    if grid.training and grid.training.has_outcomes:
        grokking = Grokking.of(study.of_other(grid.samples(grid.training.grokked())))
    return Analysis(
        grid,
        main,
        cuts,
        every_curve,
        grokking,
        cutoffs=_chains(grid, study, summaries.CUTOFFS),
        screened=_chains(grid, study, SCREENED),
        order=[OrderDetails.of(study, curve) for curve in study.curves],
        exponents=exponents.explore(study, main.evidence),
    )


def _chains(grid: Grid, study: Study, columns: Iterable[str]) -> dict[str, Chain]:
    """On those of these columns of the seed table that have values."""
    found = {name: grid.training.column(name) for name in columns if grid.training}
    return {
        name: Chain.run(study.of_other(grid.samples(values)))
        for name, values in found.items()
        if values is not None
    }
