"""The verdict on a grid, as `fss.run_chain` returns it and as `verdict.json` holds it.

The fields are that file's keys, so they must keep their names and their order. Each test writes its
own sentence, with neither a capital nor a full stop, so that several can be joined.
"""

from dataclasses import dataclass, field
from typing import Literal

from fss.stats.resampled import Estimate, Resampled
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Threshold
from fss.verdict.timing import Timing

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
Flag = Literal[
    # On the experiment's validity.
    "not_fitted",
    "unfitted_seeds",
    "value_misses_grokking",
    "undersized_probe",
    "shared_split",
    "censored_seeds",
    "censored_times",
    # On training time.
    "boundary_moves",
    "tails_not_stationary",
    # On the grid and its samples.
    "mean_through_zero",
    "correlated_samples",
    "cells_left_out",
    "thin_sizes",
    "coarse_grid",
    "peak_at_edge",
    "variance_falls",
    "diverged_seeds",
    "failed_starts",
    "incomplete",
]
"""The name of a warning that goes with the audit's verdict. The manual explains each."""
Flags = dict[Flag, str]
"""Warnings by name, each with a sentence on what it means here, in the order of reporting."""


@dataclass(frozen=True)
class Link:
    """One test's result.

    Attributes:
        name: The test's name, such as "Sharpening".
        holds: Whether the test passes on the data.
        share: The share of resamples in which it passes.
        evidence: What the test found, in a sentence.
    """

    name: str
    holds: bool
    share: float
    evidence: str


def make_link(name: str, holds: Resampled, evidence: str) -> Link:
    """Sum up a test that was run on the data and on every resample."""
    return Link(name, holds.value, holds.share, evidence)


@dataclass(frozen=True)
class RuleSetVerdict:
    """What one rule set, the paper's or the audit, concludes about a phase transition.

    An estimate has a `value` and a 95% interval from `low` to `high`. It is None where the data
    cannot give it.

    Attributes:
        transition: "supported", "rejected" or "inconclusive".
        order: "continuous", "first-order" or "unresolved".
        reason: What decided `transition`, in words.
        transition_share: The share of resamples that give the same `transition`. It is None if the
            tests could not run, or were set aside.
        order_share: The same for `order`.
        links: Each test's result. The last is that of the order, which does not enter `transition`.
            There are none if the tests could not run.
        f_c: The estimate of the critical control.
    """

    transition: Transition
    order: Order = "unresolved"
    reason: str = ""
    transition_share: float | None = None
    order_share: float | None = None
    links: tuple[Link, ...] = ()
    f_c: Estimate | None = None

    @property
    def failed_links(self) -> list[Link]:
        """The links that enter `transition` and do not hold."""
        return [link for link in self.links[:-1] if not link.holds]

    def link(self, name: str) -> Link:
        """Return the link of the test with this name. Raises StopIteration if there is none."""
        return next(link for link in self.links if link.name == name)


@dataclass(frozen=True)
class PaperVerdict(RuleSetVerdict):
    """The verdict by the paper's rules, with the numbers of its Tables 1 and 2.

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
class AuditVerdict(RuleSetVerdict):
    """The audit's verdict, with its warnings.

    Attributes:
        gamma_over_nu: The estimated power of size in the height of the susceptibility's peak.
        flags: The warnings, each as its fixed name and a sentence on what it means here.
        remedies: What would decide an inconclusive verdict, such as "more seeds".
    """

    gamma_over_nu: Estimate | None = None
    flags: Flags = field(default_factory=dict)
    remedies: tuple[Remedy, ...] = ()

    @property
    def faults(self) -> list[str]:
        """The sentences of the flags that make the experiment invalid, wholly or in part."""
        names = ("not_fitted", "value_misses_grokking")
        return [sentence for name, sentence in self.flags.items() if name in names]

    @property
    def misses_grokking(self) -> bool:
        """Whether the judged value says nothing about generalisation."""
        return "value_misses_grokking" in self.flags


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
    timing: Timing | None = None
    """It is None unless it is known when the runs generalised."""
