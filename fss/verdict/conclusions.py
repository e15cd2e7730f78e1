"""What the two rule sets conclude, in the form that users and the report read."""

from dataclasses import dataclass, field
from typing import Literal

from fss.stats.resampled import Estimate, Resampled

Transition = Literal["supported", "rejected", "inconclusive"]
Order = Literal["continuous", "first-order", "unresolved"]
Remedy = Literal["more seeds", "wider grid", "finer grid", "larger sizes", "longer training"]


@dataclass(frozen=True)
class Link:
    name: str
    holds: bool
    share: float
    """Of resamples in which it holds."""
    evidence: str

    @classmethod
    def of(cls, name: str, holds: Resampled, evidence: str) -> "Link":
        return cls(name, holds.value, holds.share, evidence)


@dataclass(frozen=True)
class RuleSetVerdict:
    transition: Transition
    order: Order = "unresolved"
    reason: str = ""
    transition_share: float | None = None
    """Of resamples that reach the same conclusion."""
    order_share: float | None = None
    links: tuple[Link, ...] = ()
    f_c: Estimate | None = None

    def link(self, name: str) -> Link:
        return next(link for link in self.links if link.name == name)


@dataclass(frozen=True)
class PaperVerdict(RuleSetVerdict):
    spread: Estimate | None = None
    drift: Estimate | None = None
    delta_aic: Estimate | None = None
    gamma_over_nu: Estimate | None = None
    u4_min_limit: Estimate | None = None
    bimodal: bool | None = None
    all_crossings_f_c: Estimate | None = None
    """Without the dominant-branch rule, as in the paper's Table 2."""
    all_crossings_spread: Estimate | None = None


@dataclass(frozen=True)
class AuditVerdict(RuleSetVerdict):
    gamma_over_nu: Estimate | None = None
    flags: dict[str, str] = field(default_factory=dict)
    """A fixed name for each warning, and what it means here."""
    remedies: tuple[Remedy, ...] = ()
    """What would decide an inconclusive verdict."""


@dataclass(frozen=True)
class Verdict:
    paper: PaperVerdict
    audit: AuditVerdict


def show(estimate: Estimate | None) -> str:
    """The value and its interval, to the digits that the interval supports."""
    if estimate is None:
        return "not determined"
    numbers = (estimate.value, estimate.low, estimate.high)
    width = (estimate.high - estimate.low) or abs(estimate.value) or 1
    places = 1 - int(f"{width:e}".partition("e")[2])
    value, low, high = (
        f"{x:z.{max(places, 0)}f}" if -6 < places < 7 else f"{x:.4g}" for x in numbers
    )
    return f"{value} [{low}, {high}]"
