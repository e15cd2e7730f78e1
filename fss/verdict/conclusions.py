"""What the two rule sets conclude about a grid.

A verdict holds numbers and findings. `fss.report.worded` makes its public form, with sentences.
"""

from dataclasses import dataclass, field
from typing import Literal

from fss.stats.resampled import Estimate, Resampled
from fss.verdict.findings import Finding, Flag, NotFitted, ValueMissesGrokking
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Threshold

Transition = Literal["supported", "rejected", "inconclusive"]
Order = Literal["continuous", "first-order", "unresolved"]
Remedy = Literal[
    "more seeds",
    "wider grid",
    "finer grid",
    "larger sizes",
    "longer training",
    "networks that fit",
    "another observable",
]


@dataclass(frozen=True)
class Link:
    """One test's result."""

    name: str
    holds: bool
    share: float
    """The share of resamples in which the test passes."""
    finding: Finding

    @classmethod
    def of(cls, name: str, holds: Resampled, finding: Finding) -> "Link":
        return cls(name, holds.value, holds.share, finding)


@dataclass(frozen=True)
class RuleSetVerdict:
    """What one rule set concludes about a phase transition, with its chain of links."""

    transition: Transition
    order: Order = "unresolved"
    transition_share: float | None = None
    """The share of resamples that reach the same conclusion."""
    order_share: float | None = None
    shortfalls: tuple[Finding, ...] = ()
    """What there is too little of. If there is any, no test ran and there are no links."""
    links: tuple[Link, ...] = ()
    """The results of the tests that decide `transition`."""
    order_link: Link | None = None
    f_c: Estimate | None = None

    @property
    def failed_links(self) -> list[Link]:
        return [link for link in self.links if not link.holds]

    def link(self, name: str) -> Link:
        return next(link for link in self.links if link.name == name)


@dataclass(frozen=True)
class PaperEstimates:
    """The numbers of the paper's Tables 1 and 2. Each is None where the data cannot give it.

    Attributes:
        spread: The standard deviation of the Binder crossings on the dominant branch.
        drift: The slope of those crossings against inverse size.
        delta_aic: How much better a power law fits the susceptibility's peaks than a curve that
            levels off, as a difference of AIC.
        gamma_over_nu: That power law's exponent.
        u4_min_limit: The minimum of the Binder cumulant, extrapolated to infinite size.
        bimodal: Whether the seeds form two groups near the peak, at one of the two largest sizes.
        all_crossings_f_c: The mean of all crossings, on any branch, as in Table 2.
        all_crossings_spread: Their standard deviation.
    """

    spread: Estimate | None = None
    drift: Estimate | None = None
    delta_aic: Estimate | None = None
    gamma_over_nu: Estimate | None = None
    u4_min_limit: Estimate | None = None
    bimodal: bool | None = None
    all_crossings_f_c: Estimate | None = None
    all_crossings_spread: Estimate | None = None


@dataclass(frozen=True)
class PaperVerdict(PaperEstimates, RuleSetVerdict):
    """The verdict by the paper's rules."""


@dataclass(frozen=True)
class AuditVerdict(RuleSetVerdict):
    """The audit's verdict, with its warnings."""

    gamma_over_nu: Estimate | None = None
    decisive_links: tuple[Link, ...] = ()
    """The links that refute the transition if it is rejected, and otherwise all that fail."""
    flags: dict[str, Flag] = field(default_factory=dict)
    """The warnings by name, in the order in which they are reported."""
    remedies: tuple[Remedy, ...] = ()
    """What would decide an inconclusive verdict."""

    @property
    def faults(self) -> list[Flag]:
        """The flags that make the experiment invalid, wholly or in part."""
        return [x for x in self.flags.values() if isinstance(x, NotFitted | ValueMissesGrokking)]

    @property
    def misses_grokking(self) -> bool:
        """Whether the judged value says nothing about generalisation."""
        return ValueMissesGrokking.name in self.flags


@dataclass(frozen=True)
class Dependence:
    """How the judged value changes with the control.

    Attributes:
        change: Its mean at a size's highest control less that at its lowest, as a mean over sizes.
        p_value: The share of shuffles of the controls, within each size, that show as strong a
            dependence as the data do.
    """

    change: Estimate | None
    p_value: float


@dataclass(frozen=True)
class WithoutCollapses:
    """What is left of the verdict on HTC if the logs in collapse are left out of its final values.

    Attributes:
        collapsed_share: The share of those logs that are in collapse.
        variance_share: The share of the variance between a cell's seeds that is left.
        paper: The verdict on a transition by the paper's rules.
        audit: That of the audit.
    """

    collapsed_share: float
    variance_share: float
    paper: Transition
    audit: Transition


@dataclass(frozen=True)
class Verdict:
    """The answer for one grid, by both rule sets and for its threshold."""

    paper: PaperVerdict
    audit: AuditVerdict
    threshold: Threshold | None = None
    """It is None where the samples are no outcomes, accuracies or histories."""
    hysteresis: Hysteresis | None = None
    """It is None unless there are samples from two starts."""
    dependence: Dependence | None = None
    without_collapses: WithoutCollapses | None = None
    """It is None unless HTC is judged under the paper's protocol, and collapses are recorded."""
