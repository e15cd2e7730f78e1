"""A grid's verdict in plain sentences: the answer, why, what to beware of, and what to do next."""

from dataclasses import dataclass

from fss.advice.next_step import Advice
from fss.data.grids import Grid
from fss.report import advice_words, published, threshold_words
from fss.report.terms import Names
from fss.verdict import validity
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import AuditVerdict, Flag, Remedy, RuleSetVerdict, Verdict
from fss.verdict.phrases import listed, show, show_control, with_verb
from observables.support.amounts import counted

MISSING_NAMED = 12
"""The account names this many unfinished conditions. Of more, the appendix has the whole list."""
RESUME = "Resume the sweep to finish it."
CURES: dict[Remedy, str] = {
    "networks that fit": (
        "Make the networks fit their training set first: train longer, widen them, or lower the "
        "weight decay."
    ),
    "another observable": (
        "Judge an observable that changes at the threshold, as in --value-column test_accuracy."
    ),
}
_MINOR_SHARE = 0.05
"""Networks that never fit in under this share of the conditions are a warning, and no headline."""
_MOST_EXPLAINED = 2
"""Of an inconclusive audit with more failing tests than this, the account only names them."""
_FLAGS_OF_THE_VALUE: set[Flag] = {
    "mean_through_zero",
    "variance_falls",
    "peak_at_edge",
    "coarse_grid",
    "tails_not_stationary",
    "thin_sizes",
}
"""The flags that concern only the tests of the judged value, and are moot if it misses grokking."""
_FILE_STATES = {
    "absent": "gone",
    "damaged": "damaged",
    "unreadable": "unreadable just now",
    "unfinished": "being trained again",
}


@dataclass(frozen=True)
class Account:
    """One result in sentences, ready to be laid out as Markdown or for the terminal."""

    answer: list[str]
    lists: dict[str, list[str]]
    """The sentences under "Why", "Beware" and "Next". A heading that has none is left out."""


def account(analysis: Analysis, advice: Advice | None, sweep_file: str | None) -> Account:
    """Put a grid's verdict and its advice into sentences.

    `sweep_file` is the name of the file that holds the advised proposal.
    """
    grid = analysis.grid
    verdict = analysis.verdict
    names = Names(grid)
    answer = []
    why = []
    if _unfitted_lead(analysis):
        answer.append(sentence(verdict.audit.flags["not_fitted"]))
    if verdict.threshold and analysis.measured and threshold_leads(analysis):
        answer += _count(grid)
        answer += threshold_words.answer(verdict.threshold, grid, names)
        why += threshold_words.details(verdict.threshold, grid, analysis.measured.surface.axis)
        if verdict.hysteresis:
            answer.append(threshold_words.of_starts(verdict.hysteresis, grid))
            why += threshold_words.details_of_starts(verdict.hysteresis, verdict.threshold, grid)
    if grid.training or not grid.is_yes_or_no:
        answer += _dependence(analysis, names)
        answer.append(_conclusion(verdict.audit, names))
        why += _why(analysis)
        why += _without_collapses(verdict)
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


def has_tests_to_show(analysis: Analysis) -> bool:
    """Tell whether the tests of the judged value ran, and mean something or are the paper's."""
    return bool(analysis.main.statistics) and not _is_value_moot(analysis)


def sentence(clause: str) -> str:
    """Give a clause a capital and a full stop.

    The clause must not start with a user's name for something, whose case would be changed.
    """
    return f"{clause[0].upper()}{clause[1:]}."


def _is_value_moot(analysis: Analysis) -> bool:
    """Tell whether the judged value misses grokking, on a grid that is not one of the paper's."""
    return analysis.verdict.audit.misses_grokking and not published.has_grid(analysis.grid)


def _unfitted_lead(analysis: Analysis) -> bool:
    """Tell whether so many networks never fitted that this comes before the answer."""
    return validity.unfitted_share(analysis.grid) >= _MINOR_SHARE


def _count(grid: Grid) -> list[str]:
    if not (grid.training and grid.training.has_outcomes and len(grid.rows)):
        return []
    outcomes = grid.training.generalised()
    return [f"Of {counted(len(outcomes), 'seed')}, {outcomes.sum():,.0f} generalise."]


def _dependence(analysis: Analysis, names: Names) -> list[str]:
    """Say whether the judged value depends on the control at all."""
    if (dependence := analysis.verdict.dependence) is None:
        return []
    study = analysis.main.study
    claim = "show that" if dependence.p_value < study.rules.alpha else "cannot tell whether"
    is_least_possible = dependence.p_value < 1.5 / study.bootstrap.resamples
    relation = "≤" if is_least_possible else "="
    return [
        f"The data {claim} {names.value()} depends on {names.control()}: it changes by "
        f"{show(dependence.change)} across the grid, and a permutation test gives "
        f"P {relation} {dependence.p_value:.2g}."
    ]


def _conclusion(audit: AuditVerdict, names: Names) -> str:
    """State the audit's conclusion on the transition, or why the value has none."""
    if miss := audit.flags.get("value_misses_grokking"):
        return sentence(miss.replace(validity.JUDGED_VALUE, names.value()))
    if audit.transition == "rejected":
        return f"The data speak against a phase transition in {names.value()}."
    if audit.transition == "inconclusive":
        return f"The data cannot tell whether there is a phase transition in {names.value()}."
    place = f"in {names.value()}, at {names.control()} = {show_control(audit.f_c)}"
    if audit.order == "unresolved":
        return (
            f"Over the sizes measured, the data support a phase transition {place}; whether it is "
            "continuous is unresolved."
        )
    return f"Over the sizes measured, the data support a {audit.order} phase transition {place}."


def _why(analysis: Analysis) -> list[str]:
    """Give the reasons for the audit's conclusion, unless a fault has already explained it."""
    audit = analysis.verdict.audit
    workings = analysis.main.workings
    if audit.transition == "supported":
        return [
            "Every test of the audit holds. As size grows, the mean steepens, the variance's peak "
            "grows, and the two sides of the peak behave as two phases."
        ]
    if audit.misses_grokking or (workings.obstacle and _unfitted_lead(analysis)):
        return []
    if workings.obstacle:
        return [f"The audit cannot run: {workings.obstacle}."]
    if audit.transition == "inconclusive" and len(audit.failed_links) > _MOST_EXPLAINED:
        return [f"Of the audit's tests, {_failures(audit)}. The appendix has the evidence."]
    return [f"{link.name}: {link.evidence}." for link in workings.decisive_links]


def _without_collapses(verdict: Verdict) -> list[str]:
    if (left := verdict.without_collapses) is None:
        return []
    return [
        f"Of the logs that give HTC's final values, {left.collapsed_share:.1%} are in collapse. "
        f"Without them {left.variance_share:.0%} of its variance is left, the paper's rules say "
        f"{left.paper}, and the audit says {left.audit}."
    ]


def _failures(verdict: RuleSetVerdict) -> str:
    """Say which tests fail, or that none does."""
    names = [f"“{link.name}”" for link in verdict.failed_links]
    if not names:
        return "every test holds"
    return f"{listed(names)} {'fails' if len(names) == 1 else 'fail'}"


def _paper(analysis: Analysis) -> list[str]:
    """Say whether the paper's rules agree with the audit and, if not, why they differ."""
    paper = analysis.verdict.paper
    audit = analysis.verdict.audit
    if not paper.links or (_is_value_moot(analysis) and paper.transition != "supported"):
        return []
    if paper.transition != audit.transition:
        return [
            f"The paper's rules say {paper.transition}, because {_failures(paper)}. "
            f"The audit says {audit.transition}, because {_dissent_of_audit(analysis)}."
        ]
    if paper.order != audit.order:
        return [
            f"The paper's rules agree, but find the order {paper.order}. They differ because the "
            "paper's rules read the order off one moment of the samples, and the audit off their "
            "whole distribution."
        ]
    return [f"The paper's rules also say {paper.transition}."]


def _dissent_of_audit(analysis: Analysis) -> str:
    """Say what keeps the audit from the conclusion of the paper's rules."""
    audit = analysis.verdict.audit
    if audit.misses_grokking:
        return "it first asks whether the value sees grokking at all"
    if analysis.main.audited.is_yes_or_no:
        return "it is not run on values of 0 and 1, for which the threshold is the answer"
    if not audit.links:
        return "it has too little data to run"
    count = len(audit.failed_links)
    failures = f"{count} tests fail" if count > _MOST_EXPLAINED else _failures(audit)
    if analysis.verdict.paper.transition == "rejected" and audit.transition == "inconclusive":
        failures += ", but without the significant evidence that it needs to reject"
    return failures


def missing(grid: Grid) -> list[str]:
    """Say which conditions are unfinished, and how many have results but no usable file."""
    said = []
    if grid.training and (unfinished := grid.training.missing):
        named = ", ".join(unfinished[:MISSING_NAMED])
        if len(unfinished) > MISSING_NAMED:
            named += f" and {len(unfinished) - MISSING_NAMED} more"
        planned = sum(len(record.planned) for record in grid.training.of_each_start)
        said.append(
            f"Incomplete: {len(unfinished)} of {with_verb(planned, 'condition', 'is', 'are')} "
            f"missing: {named}."
        )
    elif not grid.complete:
        said.append("Incomplete: some conditions are unfinished, so the verdict may change.")
    if grid.training and len(lost := grid.training.outlived_files):
        states = ", ".join(f"{count} {_FILE_STATES[state]}" for state, count in lost.items())
        conditions = counted(lost.sum(), "condition")
        said.append(f"Of {conditions} only the kept results remain; files: {states}.")
    return said


def _cautions(analysis: Analysis) -> list[str]:
    """Give the warnings that the rest of the account does not already give."""
    verdict = analysis.verdict
    told: set[Flag] = {"incomplete", "value_misses_grokking"}
    if _unfitted_lead(analysis):
        told.add("not_fitted")
    if verdict.threshold and threshold_words.sign_of(verdict.threshold.time_shift):
        told.add("boundary_moves")
    if _is_value_moot(analysis):
        told |= _FLAGS_OF_THE_VALUE
    said = [sentence(clause) for name, clause in verdict.audit.flags.items() if name not in told]
    if starts := analysis.grid.starts:
        said.append(f"Where no start is named, a result is that of the {starts[1]} start.")
    return said + commutative(analysis.grid) + of_table(analysis.grid)


def of_table(grid: Grid) -> list[str]:
    """Say what was assumed in reading a table, and if none of its accuracies passes the mark."""
    said = list(grid.notes)
    histories = grid.histories
    outcomes = None if histories is None or grid.training else histories.outcomes
    if histories and outcomes is not None and not outcomes["value"].any():
        runs = f"run of {grid.name}" if grid.point else "run"
        said.append(f"No {runs} passes {100 * histories.mark:g}%; --mark sets another accuracy.")
    return said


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
    if "not_fitted" in audit.flags:
        remedies.append("networks that fit")
    said = [cure for remedy, cure in CURES.items() if remedy in remedies]
    if len(analysis.grid.sizes) == 1:
        said.append("Add sizes: at least two are needed to see how the threshold changes.")
    if advice:
        said += advice_words.sentences(advice, analysis.grid, sweep_file)
    elif others := [remedy for remedy in remedies if remedy not in CURES]:
        said.append(f"What would help the audit: {listed(others)}.")
    return said
