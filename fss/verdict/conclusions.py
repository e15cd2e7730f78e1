"""What the two rule sets conclude, in the form that users and the report read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from fss.stats.resampled import Estimate, Resampled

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
class SizeThreshold:
    size: float
    midpoint: Estimate | None
    """The control at which half the outcomes are yes. None if that is not inside the grid."""
    width: Estimate | None
    """From a quarter to three quarters. If the grid steps over it, its interval starts at 0."""


@dataclass(frozen=True)
class Threshold:
    by_size: tuple[SizeThreshold, ...]
    sharp: Transition = "inconclusive"
    location: Location = "inconclusive"
    time: Convergence | None = None
    """None where the outcomes are not those of training."""
    width_exponent: Estimate | None = None
    """The power of size in the width over the midpoint."""
    midpoint_exponent: Estimate | None = None
    limit: Estimate | None = None
    """Of the midpoints, if they are fixed."""
    law: str | None = None
    """The one that the midpoints follow best, if they move."""
    laws: dict[str, float] = field(default_factory=dict)
    """Each law's AIC, less the best one's."""
    time_shift: Estimate | None = None
    """How far it moved in the second half of training, as a share of the midpoint."""
    remedies: tuple[Remedy, ...] = ()

    @property
    def located(self) -> list[SizeThreshold]:
        return [each for each in self.by_size if each.midpoint]


@dataclass(frozen=True)
class Verdict:
    paper: PaperVerdict
    audit: AuditVerdict
    threshold: Threshold | None = None
    """None where the samples have no yes-or-no outcome."""


def show(estimate: Estimate | None, digits: int = 4) -> str:
    """The value and its interval, to the digits that the interval supports, and at most these."""
    if estimate is None:
        return "not determined"
    numbers = (estimate.value, estimate.low, estimate.high)
    magnitude = max(map(abs, numbers)) or 1
    places = digits - 1 - _exponent(magnitude)
    if estimate.high > estimate.low:
        places = min(places, 1 - _exponent(estimate.high - estimate.low))
    value, low, high = (
        f"{x:z.{max(places, 0)}f}" if -6 < places < 9 else f"{x:.{digits}g}" for x in numbers
    )
    return f"{float(value):g}" if low == high else f"{value} [{low}, {high}]"


def show_control(estimate: Estimate | None) -> str:
    """A critical point can be known to many digits."""
    return show(estimate, digits=8)


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def _exponent(number: float) -> int:
    return math.floor(math.log10(number))
