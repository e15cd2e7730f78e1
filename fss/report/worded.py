"""A verdict in its public form, with a sentence in place of each finding.

`fss.run_chain` returns these classes and `verdict.json` is written from them, so their fields must
keep their names and their order.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from fss.report import sentences
from fss.stats.resampled import Estimate
from fss.verdict.conclusions import (
    AuditVerdict,
    Dependence,
    Order,
    PaperEstimates,
    PaperVerdict,
    Remedy,
    RuleSetVerdict,
    Transition,
    Verdict,
    WithoutCollapses,
)
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Threshold


@dataclass(frozen=True)
class WordedLink:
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


@dataclass(frozen=True)
class WordedRuleSet:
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
            There are none if there is too little data.
        f_c: The estimate of the critical control.
    """

    transition: Transition
    order: Order = "unresolved"
    reason: str = ""
    transition_share: float | None = None
    order_share: float | None = None
    links: tuple[WordedLink, ...] = ()
    f_c: Estimate | None = None

    def link(self, name: str) -> WordedLink:
        """Return the link of the test with this name. Raises StopIteration if there is none."""
        return next(link for link in self.links if link.name == name)


@dataclass(frozen=True)
class WordedPaper(PaperEstimates, WordedRuleSet):
    """The verdict by the paper's rules. `WordedRuleSet` and `PaperEstimates` explain its fields."""

    @classmethod
    def of(cls, paper: PaperVerdict) -> "WordedPaper":
        return cls(**_fields(cls, paper, reason=sentences.paper_reason(paper)))


@dataclass(frozen=True)
class WordedAudit(WordedRuleSet):
    """The audit's verdict. It has the fields of `WordedRuleSet`, and these.

    Attributes:
        gamma_over_nu: The estimated power of size in the height of the susceptibility's peak.
        flags: The warnings, each as its fixed name and a sentence on what it means here.
        remedies: What would decide an inconclusive verdict, such as "more seeds".
    """

    gamma_over_nu: Estimate | None = None
    flags: dict[str, str] = field(default_factory=dict)
    remedies: tuple[Remedy, ...] = ()

    @classmethod
    def of(cls, audit: AuditVerdict) -> "WordedAudit":
        flags = {name: sentences.describe(flag) for name, flag in audit.flags.items()}
        return cls(**_fields(cls, audit, reason=sentences.audit_reason(audit), flags=flags))


@dataclass(frozen=True)
class WordedVerdict:
    """The answer for one grid, as `verdict.json` holds it."""

    paper: WordedPaper
    audit: WordedAudit
    threshold: Threshold | None = None
    hysteresis: Hysteresis | None = None
    dependence: Dependence | None = None
    without_collapses: WithoutCollapses | None = None


def in_words(verdict: Verdict) -> WordedVerdict:
    """Return the verdict in its public form, with a sentence for each finding."""
    paper, audit = WordedPaper.of(verdict.paper), WordedAudit.of(verdict.audit)
    worded: dict[str, Any] = {"paper": paper, "audit": audit}
    return WordedVerdict(**vars(verdict) | worded)


def _fields(public: type[WordedRuleSet], verdict: RuleSetVerdict, **words: Any) -> dict[str, Any]:
    """Return a public class's fields: `words`, the worded links, and the verdict's own values."""
    words["links"] = tuple(
        WordedLink(link.name, link.holds, link.share, sentences.describe(link.finding))
        for link in (*verdict.links, verdict.order_link)
        if link
    )
    values = vars(verdict) | words
    return {each.name: values[each.name] for each in dataclasses.fields(public)}
