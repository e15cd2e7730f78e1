"""What the two rule sets and the threshold's tests conclude about a grid.

A verdict holds numbers and findings. `fss.report.worded` makes its public form, with sentences.
"""

from dataclasses import dataclass, field
from typing import Literal

from fss.stats.resampled import Estimate, Resampled
from fss.verdict.findings import Finding, Flag, NotFitted, ValueMissesGrokking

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
Location = Literal["fixed", "moving", "inconclusive"]
Convergence = Literal["converged", "moving", "inconclusive"]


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
class SizeThreshold:
    """The threshold at one size.

    Attributes:
        size: The size.
        midpoint: The control at which half the outcomes are yes, or None if it is outside the grid.
        width: The range of the control from a quarter of yeses to three quarters. If the grid steps
            over the threshold, this is an upper bound, and its interval starts at 0.
        time: Whether this size's threshold has settled in training: "converged", "moving" or
            "inconclusive". It is None where the outcomes are not those of training.
        time_shift: How far it moved in the second half of training, as a share of its midpoint.
        accuracy_midpoint: The control at which the mean held-out accuracy is halfway up its rise.
            It is None unless the samples are trained networks, and that rise is inside the grid.
        accuracy_width: The range of the control from a quarter of that rise to three quarters.
    """

    size: float
    midpoint: Estimate | None
    width: Estimate | None
    time: Convergence | None = None
    time_shift: Estimate | None = None
    accuracy_midpoint: Estimate | None = None
    accuracy_width: Estimate | None = None


@dataclass(frozen=True)
class LawFit:
    """How well the best law in size fits the midpoints.

    Attributes:
        law: The law's name.
        chi_squared: The sum of the squared residuals, in standard errors.
        freedom: The number of sizes, less the law's parameters.
        fits: Whether a worse fit has a chance of at least 1% if the law is true.
    """

    law: str
    chi_squared: float
    freedom: int
    fits: bool


@dataclass(frozen=True)
class Threshold:
    """The verdict on the threshold of a yes-or-no outcome, such as whether a seed generalises.

    Attributes:
        by_size: Each size's midpoint and width.
        sharp: Whether the threshold narrows as size grows: "supported", "rejected" or
            "inconclusive".
        location: Whether its midpoints tend to a limit: "fixed", "moving" or "inconclusive".
        time: Whether it has settled in training at every size: "converged", "moving" or
            "inconclusive". It is None where the outcomes are not those of training.
        width_exponent: The power of size in the judged width over its midpoint.
        midpoint_exponent: The power of size in the midpoint.
        limit: The midpoint at infinite size, if the location is fixed.
        law: The function of size that the midpoints follow, if they move and one fits.
        laws: Each such function's AIC, less the best one's.
        time_shift: How far the threshold moved in the second half of training, as a share of its
            midpoint. This is the mean over the sizes.
        remedies: What would decide whatever is inconclusive.
        width_of: Whose width is judged: that of the "outcomes", or for trained networks that of the
            mean held-out "accuracy".
        width_ratio: The judged width over its midpoint at the last of `width_sizes`, as a share of
            that at the first, by the fitted power.
        width_sizes: The smallest and the largest size whose widths are judged.
        levels_off: Whether the width stops shrinking: "supported", "rejected" or "inconclusive".
        fitted_limit: The limit as a free parameter, whatever the location. It is 0 for a power law.
        law_fit: How well the best law fits, even if none is named.
    """

    by_size: tuple[SizeThreshold, ...]
    sharp: Transition = "inconclusive"
    location: Location = "inconclusive"
    time: Convergence | None = None
    width_exponent: Estimate | None = None
    midpoint_exponent: Estimate | None = None
    limit: Estimate | None = None
    law: str | None = None
    laws: dict[str, float] = field(default_factory=dict)
    time_shift: Estimate | None = None
    remedies: tuple[Remedy, ...] = ()
    width_of: Literal["outcomes", "accuracy"] = "outcomes"
    width_ratio: Estimate | None = None
    width_sizes: tuple[float, float] | None = None
    levels_off: Transition = "inconclusive"
    fitted_limit: Estimate | None = None
    law_fit: LawFit | None = None

    @property
    def located(self) -> list[SizeThreshold]:
        """The members of `by_size` whose midpoint is inside the grid."""
        return [each for each in self.by_size if each.midpoint]


@dataclass(frozen=True)
class BracketInTime:
    """Where two starts are halfway up their rise, at one size and time.

    Attributes:
        time: The time since the start, which for networks is in steps.
        lower: The lower of their two midpoints in the control, or None if it is outside the grid.
        upper: The higher one, or None if it is outside the grid.
        gap: The range of the control in which each start is still in its own phase. It can be
            negative by chance, and is None if a midpoint is outside the grid.
    """

    time: float
    lower: Estimate | None
    upper: Estimate | None
    gap: Estimate | None


@dataclass(frozen=True)
class SizeBracket:
    """The bracket that two starts put around one size's threshold.

    Attributes:
        size: The size.
        lower: As in `BracketInTime`, at the last time.
        upper: The same.
        gap: The same.
        meets: Whether the starts are known to agree, so that this size has converged.
        is_open: Whether they are known to differ. With few samples, both may be false.
        metastable_at: A control at which the typical run of each start has stayed in its own phase,
            unchanged, through the last three doublings of the time. It is None if there is none.
        by_time: The bracket at each doubling of the time, earliest first.
    """

    size: float
    lower: Estimate | None
    upper: Estimate | None
    gap: Estimate | None
    meets: bool
    is_open: bool
    metastable_at: float | None
    by_time: tuple[BracketInTime, ...]


@dataclass(frozen=True)
class Hysteresis:
    """The verdict on two starts, one ordered and one disordered.

    The fields from `location` on are those of `Threshold`, for the midpoints after unlimited time.
    Each of those is taken to lie anywhere in its size's last bracket.

    Attributes:
        verdict: "supported" if the gap between the starts lasts and grows, "rejected" if they meet
            at the two largest sizes, and otherwise "inconclusive".
        by_size: The bracket of each size.
        lasts: Whether the gap is known to outlast slow relaxation.
        grows: Whether it is known to grow with size.
        time_exponent: The power of time in the gap, at the largest sizes.
        remedies: What would decide an inconclusive verdict.
    """

    verdict: Transition
    by_size: tuple[SizeBracket, ...]
    lasts: bool = False
    grows: bool = False
    time_exponent: Estimate | None = None
    remedies: tuple[Remedy, ...] = ()
    location: Location = "inconclusive"
    midpoint_exponent: Estimate | None = None
    fitted_limit: Estimate | None = None
    law: str | None = None
    laws: dict[str, float] = field(default_factory=dict)
    law_fit: LawFit | None = None


@dataclass(frozen=True)
class Verdict:
    """The answer for one grid, by both rule sets and for its threshold."""

    paper: PaperVerdict
    audit: AuditVerdict
    threshold: Threshold | None = None
    """It is None where the samples have no yes-or-no outcome."""
    hysteresis: Hysteresis | None = None
    """It is None unless there are samples from two starts."""
