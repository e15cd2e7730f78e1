"""A grid's verdict in plain sentences: the answer, why, what to beware of, and what to do next."""

from dataclasses import dataclass

from fss.advice.next_step import Advice
from fss.data.grids import Grid
from fss.report import advice_words, published, sentences, threshold_words
from fss.report.phrases import listed, show, show_control, with_verb
from fss.report.terms import Names
from fss.verdict import findings
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import AuditVerdict, Remedy, RuleSetVerdict, Verdict
from fss.verdict.findings import Flag
from observables.support.amounts import counted

MISSING_NAMED = 12
RESUME = "Resume the sweep to finish it."
_MINOR_SHARE = 0.05
"""Networks that never fit in under this share of the conditions are a warning, and no headline."""
_MOST_EXPLAINED = 2
"""Of an inconclusive audit with more failing tests than this, the account only names them."""
_OF_THE_VALUE = (
    findings.MeanThroughZero,
    findings.VarianceFalls,
    findings.PeakAtEdge,
    findings.CoarseGrid,
    findings.TailsNotStationary,
    findings.ThinSizes,
)
"""The flags that concern only the tests of the judged value, and are moot if it misses grokking."""
_FILE_STATES = {
    "absent": "gone",
    "damaged": "damaged",
    "unreadable": "unreadable just now",
    "unfinished": "being trained again",
}
CURES: dict[Remedy, str] = {
    "networks that fit": (
        "Make the networks fit their training set first: train longer, widen them, or lower the "
        "weight decay."
    ),
    "another observable": (
        "Judge an observable that changes at the threshold, as in --value-column test_accuracy."
    ),
}


@dataclass(frozen=True)
class Account:
    """One grid's verdict in sentences, ready to be laid out as Markdown or for the terminal."""

    answer: list[str]
    lists: dict[str, list[str]]
    """The sentences under "Why", "Beware" and "Next". A heading that has none is left out."""


def account(analysis: Analysis, advice: Advice | None, sweep_file: str | None) -> Account:
    """Put a grid's verdict and its advice into sentences.

    `sweep_file` is the name of the file that holds the advised proposal.
    """
    grid, verdict, names = analysis.grid, analysis.verdict, Names(analysis.grid)
    faults = _leading_faults(verdict)
    answer = [_headline(faults, names)] if faults else []
    why = []
    if verdict.threshold and analysis.measured and threshold_leads(analysis):
        answer += _count(grid) + threshold_words.answer(verdict.threshold, grid, names)
        why += threshold_words.details(verdict.threshold, grid, analysis.measured.surface.axis)
        if verdict.hysteresis:
            answer.append(threshold_words.of_starts(verdict.hysteresis, grid))
            why += threshold_words.details_of_starts(verdict.hysteresis, verdict.threshold, grid)
    if grid.training or not grid.is_yes_or_no:
        answer += _dependence(analysis, names) + _transition(verdict, names)
        why += _why(verdict) + _without_collapses(verdict)
    lists = {
        "Why": why + _paper(analysis),
        "Beware": missing(grid) + _cautions(analysis),
        "Next": _next(analysis, advice, sweep_file),
    }
    return Account(answer, {heading: items for heading, items in lists.items() if items})


def threshold_leads(analysis: Analysis) -> bool:
    """Tell whether the threshold is part of the answer. That of an order parameter is not."""
    threshold = analysis.verdict.threshold
    if threshold is None:
        return False
    if analysis.grid.training or analysis.grid.starts or threshold.step:
        return True
    return threshold.width_of != "values" and analysis.verdict.audit.transition != "supported"


def _count(grid: Grid) -> list[str]:
    if not (grid.training and grid.training.has_outcomes and len(grid.rows)):
        return []
    outcomes = grid.training.generalised()
    return [f"Of {counted(len(outcomes), 'seed')}, {outcomes.sum():,.0f} generalise."]


def _dependence(analysis: Analysis, names: Names) -> list[str]:
    """Say whether the judged value depends on the control at all."""
    if (dependence := analysis.verdict.dependence) is None:
        return []
    depends = dependence.p_value < analysis.main.study.rules.alpha
    claim = "show that" if depends else "cannot tell whether"
    is_least = dependence.p_value < 1.5 / analysis.main.study.bootstrap.resamples
    return [
        f"The data {claim} {names.value()} depends on {names.control()}: it changes by "
        f"{show(dependence.change)} across the grid, and a permutation test gives "
        f"P {'≤' if is_least else '='} {dependence.p_value:.2g}."
    ]


def _without_collapses(verdict: Verdict) -> list[str]:
    if (left := verdict.without_collapses) is None:
        return []
    return [
        f"Of the logs that give HTC's final values, {left.collapsed_share:.1%} are in collapse. "
        f"Without them {left.variance_share:.0%} of its variance is left, the paper's rules say "
        f"{left.paper}, and the audit says {left.audit}."
    ]


def is_value_moot(analysis: Analysis) -> bool:
    """Tell whether the judged value misses grokking, on a grid that is not one of the paper's."""
    return analysis.verdict.audit.misses_grokking and not published.has_grid(analysis.grid)


def _leading_faults(verdict: Verdict) -> list[Flag]:
    """Return the experiment's faults that are grave enough to come before the answer."""
    return [
        fault
        for fault in verdict.audit.faults
        if isinstance(fault, findings.NotFitted) and fault.conditions >= _MINOR_SHARE * fault.total
    ]


def sentence(clause: str) -> str:
    """Give a clause a capital and a full stop.

    The clause must not start with a user's name for something, whose case would be changed.
    """
    return f"{clause[0].upper()}{clause[1:]}."


def _headline(faults: list[Flag], names: Names) -> str:
    """State the experiment's faults in one sentence, which calls the judged value by its name."""
    clauses = [
        sentences.low_contrast(fault, names.value())
        if isinstance(fault, findings.LowContrast)
        else sentences.describe(fault)
        for fault in faults
    ]
    return sentence(", and ".join(clauses))


def _transition(verdict: Verdict, names: Names) -> list[str]:
    """State the audit's conclusion on the transition, or why the value has none."""
    audit = verdict.audit
    if miss := audit.flags.get(findings.ValueMissesGrokking.name):
        return [_headline([miss], names)]
    return [_conclusion(audit, names)]


def _conclusion(audit: AuditVerdict, names: Names) -> str:
    if audit.transition == "supported":
        kind = "" if audit.order == "unresolved" else f"{audit.order} "
        unsure = "; whether it is continuous is unresolved" if not kind else ""
        return (
            f"Over the sizes measured, the data support a {kind}phase transition in "
            f"{names.value()}, at {names.control()} = {show_control(audit.f_c)}{unsure}."
        )
    if audit.transition == "rejected":
        return f"The data speak against a phase transition in {names.value()}."
    return f"The data cannot tell whether there is a phase transition in {names.value()}."


def _why(verdict: Verdict) -> list[str]:
    """Give the reasons for the audit's conclusion, unless a fault has already explained it."""
    audit = verdict.audit
    if audit.transition == "supported":
        return [
            "Every test of the audit holds. As size grows, the mean steepens, the variance's peak "
            "grows, and the two sides of the peak behave as two phases."
        ]
    if audit.misses_grokking or (_leading_faults(verdict) and audit.shortfalls):
        return []
    if audit.shortfalls:
        return [f"The audit cannot run: {sentences.describe_all(audit.shortfalls)}."]
    if audit.transition == "inconclusive" and len(audit.failed_links) > _MOST_EXPLAINED:
        return [f"Of the audit's tests, {_failures(audit)}. The appendix has the evidence."]
    return [f"{link.name}: {sentences.describe(link.finding)}." for link in audit.decisive_links]


def _failures(verdict: RuleSetVerdict) -> str:
    """Say which tests fail, or return an empty text if none does."""
    names = [f"“{link.name}”" for link in verdict.failed_links]
    return f"{listed(names)} {'fails' if len(names) == 1 else 'fail'}" if names else ""


def _paper(analysis: Analysis) -> list[str]:
    """Say whether the paper's rules agree with the audit and, if not, why they differ."""
    paper, audit = analysis.verdict.paper, analysis.verdict.audit
    if not paper.links or (is_value_moot(analysis) and paper.transition != "supported"):
        return []
    said = f"The paper's rules say {paper.transition}, and the audit says {audit.transition}."
    if paper.transition == audit.transition:
        if paper.order == audit.order:
            return [f"The paper's rules also say {paper.transition}."]
        return [
            f"The paper's rules agree, but find the order {paper.order}. They differ because the "
            "paper's rules read the order off one moment of the samples, and the audit off their "
            "whole distribution."
        ]
    theirs = f"by the paper's rules {_failures(paper) or 'every test holds'}"
    if audit.misses_grokking:
        ours = "the audit first asks whether the value sees grokking at all"
    elif findings.OnlyYesOrNo() in audit.shortfalls:
        ours = "the audit is not run on values of 0 and 1, for which the threshold is the answer"
    elif not audit.links:
        ours = "the audit has too little data to run"
    else:
        count = len(audit.failed_links)
        failures = f"{count} tests fail" if count > _MOST_EXPLAINED else _failures(audit)
        ours = f"in the audit {failures or 'every test holds'}"
        if paper.transition == "rejected" and audit.transition == "inconclusive":
            ours += ", but without the significant evidence that it needs to reject"
    return [f"{said} They differ because {theirs}, while {ours}."]


def missing(grid: Grid) -> list[str]:
    """Say which conditions are unfinished, and how many have results but no usable file."""
    said = []
    if grid.training and (unfinished := grid.training.missing):
        shown = unfinished[:MISSING_NAMED]
        more = f" and {len(unfinished) - len(shown)} more" if len(shown) < len(unfinished) else ""
        planned = sum(len(each.planned) for each in grid.training.of_each_start)
        said.append(
            f"Incomplete: {len(unfinished)} of {with_verb(planned, 'condition', 'is', 'are')} "
            f"missing: {', '.join(shown)}{more}."
        )
    elif not grid.complete:
        said.append("Incomplete: some conditions are unfinished, so the verdict may change.")
    if grid.training and len(lost := grid.training.outlived_files):
        states = ", ".join(f"{count} {_FILE_STATES[state]}" for state, count in lost.items())
        conditions = counted(lost.sum(), "condition")
        said.append(f"Of {conditions} only the kept results remain; files: {states}.")
    return said


def _cautions(analysis: Analysis) -> list[str]:
    """Word the warnings that the rest of the account does not already give."""
    audit = analysis.verdict.audit
    told = {findings.Incomplete.name, *(fault.name for fault in _leading_faults(analysis.verdict))}
    told.add(findings.ValueMissesGrokking.name)
    if analysis.verdict.threshold and threshold_words.sign_of(
        analysis.verdict.threshold.time_shift
    ):
        told.add(findings.BoundaryMoves.name)
    if is_value_moot(analysis):
        told |= {flag.name for flag in _OF_THE_VALUE}
    untold = (flag for name, flag in audit.flags.items() if name not in told)
    said = [sentence(sentences.describe(flag)) for flag in untold]
    if starts := analysis.grid.starts:
        said.append(f"Where no start is named, a result is that of the {starts[1]} start.")
    return said + commutative(analysis.grid)


def commutative(grid: Grid) -> list[str]:
    """Warn that memorising alone gives some held-out accuracy, if the task is commutative."""
    if not (grid.training and grid.training.is_commutative):
        return []
    return [
        "This task is commutative, so a network that only memorises gets (b, a) for free from "
        "(a, b). Held-out accuracy near the training fraction is therefore no generalisation."
    ]


def _next(analysis: Analysis, advice: Advice | None, sweep_file: str | None) -> list[str]:
    """Say what to do next: finish the sweep, or else mend its faults and sample more."""
    if not analysis.grid.complete:
        return [RESUME]
    audit = analysis.verdict.audit
    remedies = list(audit.remedies)
    if findings.NotFitted.name in audit.flags:
        remedies.append("networks that fit")
    said = [cure for remedy, cure in CURES.items() if remedy in remedies]
    if len(analysis.grid.sizes) == 1:
        said.append("Add sizes: at least two are needed to see how the threshold changes.")
    if advice:
        said += advice_words.sentences(advice, analysis.grid, sweep_file)
    elif others := [remedy for remedy in remedies if remedy not in CURES]:
        said.append(f"What would help the audit: {listed(others)}.")
    return said
