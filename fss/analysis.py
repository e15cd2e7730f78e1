"""Everything that is worked out about one grid."""

import dataclasses
from dataclasses import dataclass

from fss import audit, exponents, paper_chain, summaries, training_time
from fss.curves import Curve
from fss.exponents import Exponents
from fss.grids import Grid
from fss.paper_chain import Evidence
from fss.rules import Rules
from fss.significant_crossings import SignificantCrossings
from fss.study import Study
from fss.verdicts import Verdict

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
CUTOFFS = tuple(f"htc_k{k}" for k in summaries.CUTOFFS)


@dataclass(frozen=True)
class Chain:
    """Both rule sets on one observable."""

    study: Study
    evidence: Evidence | None
    significant: SignificantCrossings | None
    verdict: Verdict

    @classmethod
    def run(cls, study: Study) -> "Chain":
        evidence = paper_chain.gather(study)
        audited, significant = audit.judge(study)
        return cls(
            study, evidence, significant, Verdict(paper_chain.judge(study, evidence), audited)
        )


@dataclass(frozen=True, eq=False)
class Analysis:
    grid: Grid
    main: Chain
    others: dict[str, Chain]
    """By column: the cuts in time, the cutoffs and the screened observables."""
    grok_shares: list[Curve]
    exponents: Exponents | None

    @property
    def verdict(self) -> Verdict:
        return self.main.verdict


def main_chain(grid: Grid, rules: Rules, dimension: float | None) -> tuple[Chain, dict[str, Chain]]:
    """The grid's verdict, and the chains on shorter training that went into it."""
    is_training = grid.operation is not None
    study = Study.of(grid.samples(), rules, dimension, independent=is_training)
    chain, cuts = Chain.run(study), {}
    verdict = chain.verdict.audit
    if is_training and grid.labels.value == "HTC":
        cuts = _chains(grid, study, tuple(summaries.CUTS))
        verdict = training_time.audit(verdict, grid, study, {k: c.study for k, c in cuts.items()})
    flags = dict(verdict.flags)
    if absent := int(grid.rows["value"].isna().sum()):
        flags["diverged_seeds"] = f"{absent} seeds diverged or have no value, and were left out"
    if not grid.complete:
        flags["incomplete"] = "some conditions are unfinished, so the verdict may change"
    verdict = dataclasses.replace(verdict, flags=flags)
    return dataclasses.replace(chain, verdict=Verdict(chain.verdict.paper, verdict)), cuts


def analyse(grid: Grid, rules: Rules, dimension: float | None) -> Analysis:
    main, others = main_chain(grid, rules, dimension)
    study, found = main.study, None
    if main.evidence:
        others |= _chains(grid, study, CUTOFFS + SCREENED)
        found = exponents.explore(study, main.evidence)
    return Analysis(grid, main, others, training_time.grok_curves(grid, study), found)


def _chains(grid: Grid, study: Study, columns: tuple[str, ...]) -> dict[str, Chain]:
    return {c: Chain.run(study.of_other(grid.samples(c))) for c in columns if grid.has(c)}
