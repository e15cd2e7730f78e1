"""The four calibrations. Each has a function that judges one replicate of one system."""

import numpy as np

from fss.advice import rounds, search
from fss.advice.scope import Design
from fss.advice.situation import Proposal, Situation
from fss.calibrate.runner import Calibration, Row
from fss.calibrate.systems import learners, scaling, transitions, yes_or_no
from fss.calibrate.systems.system import System, ThresholdSystem
from fss.collapse.fit import search as collapse_search
from fss.stats.resampled import Estimate
from fss.verdict.chains import Chains
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study
from fss.verdict.threshold import measurement
from fss.verdict.threshold.measurement import Measurement
from fss.verdict.threshold.slopes import Span

_LOOSER = 1.3
"""A campaign that stops at a precision asks for this many times the fixed grid's margin."""


def judge_transition(
    system: System, count: int, random: np.random.Generator, rules: Rules
) -> list[Row]:
    verdict = Chains.run(
        prepare_study(system.sample(random, count), rules, system.dimension)
    ).verdict
    rows = []
    for name, found in (("paper", verdict.paper), ("audit", verdict.audit)):
        row: Row = {"truth": system.order or "none", "rules": name}
        row["supported"] = found.transition == "supported"
        row["rejected"] = found.transition == "rejected"
        if system.order and system.critical is not None:
            row["right_order"] = found.order == system.order
            row["wrong_order"] = found.order not in (system.order, "unresolved")
            row["covers"] = bool(_holds(found.f_c, system.critical))
        rows.append(row)
    return rows


def judge_collapse(
    system: scaling.Scaling, count: int, random: np.random.Generator, rules: Rules
) -> list[Row]:
    """A collapse has no `rules`."""
    fit = collapse_search.collapse(system.points(random, count), {})
    row: Row = {"reliable": fit.reliable}
    if system.truth and fit.reliable:
        holds = np.abs(fit.parameters - system.truth) <= 1.96 * fit.errors
        row |= dict(zip(("critical", "inv_nu", "beta_over_nu"), holds.tolist(), strict=True))
    return [row]


def judge_threshold(
    system: ThresholdSystem, count: int, random: np.random.Generator, rules: Rules
) -> list[Row]:
    grid = system.grid(system.scope(count).asked, int(random.integers(2**32)))
    return [_against_truth(system, measurement.measure(grid, rules.resamples))]


def judge_campaign(
    system: ThresholdSystem, count: int, random: np.random.Generator, rules: Rules
) -> list[Row]:
    """Run two campaigns whose budget is the cost of the fixed grid. One stops at a precision."""
    scope = system.scope(count)
    budget = scope.price(Design(), scope.asked)
    key = int(random.integers(2**32))
    grid_margin = Situation(system.grid(scope.asked, key), scope, rules).margin
    precisions = {"budget": None, "precision": _LOOSER * (grid_margin or np.inf)}
    rows = []
    for ends_at, precision in precisions.items():
        situation, count_of_rounds = run_campaign(system, count, key, rules, budget, precision)
        row = {"ends_at": ends_at} | _against_truth(system, situation.measured)
        row["grid_margin"] = grid_margin
        row["spent"] = scope.price(Design(), situation.design) / budget
        row["rounds"] = count_of_rounds
        rows.append(row)
    return rows


def run_campaign(
    system: ThresholdSystem,
    count: int,
    key: int,
    rules: Rules,
    budget: float,
    precision: float | None = None,
) -> tuple[Situation, int]:
    """Simulate a campaign, and return its last situation and its number of rounds."""
    scope = system.scope(count)
    proposal: Proposal | rounds.Ending = search.first_look(scope)
    count_of_rounds = 0
    while isinstance(proposal, Proposal):
        situation = Situation(system.grid(proposal.design, key), scope, rules)
        count_of_rounds += 1
        allowance = budget - scope.price(Design(), proposal.design)
        proposal = rounds.next_round(situation, "threshold", allowance, precision)
    return situation, count_of_rounds


def _against_truth(system: ThresholdSystem, measured: Measurement | None) -> Row:
    """Check each interval against the true value over the range that it names."""
    assert measured is not None
    threshold = measured.threshold
    step = threshold.step or 1
    midpoints = {}
    widths = {}
    for size in measured.surface.sizes:
        midpoints[size], widths[size] = system.truth(size, step)

    width = threshold.width_exponent
    halves = [
        _holds(half.width_exponent, _power(widths, half.width_sizes)) for half in threshold.ranges
    ]
    brackets = measured.hysteresis.by_size if measured.hysteresis else ()
    gaps = [
        _holds(bracket.gap, system.gap(bracket.size, bracket.by_time[-1].time))
        for bracket in brackets
    ]
    return {
        "true_power": _power(widths, (min(widths), max(widths))),
        "margin": width.high - width.value if width else None,
        "narrows": bool(width and width.high < 0),
        "holds_width": _holds(width, _power(widths, threshold.width_sizes)),
        "holds_halves": _share(halves),
        "holds_midpoint": _holds(threshold.midpoint_exponent, _power(midpoints, threshold.sizes)),
        "holds_gaps": _share(gaps),
    }


def _power(by_size: dict[float, float], span: Span | None) -> float:
    """Return the power of the size in these values, over the sizes of the span."""
    if span is None:
        return np.nan
    first, last = span
    sizes = [size for size in by_size if first <= size <= last]
    values = [by_size[size] for size in sizes]
    slope, _ = np.polyfit(np.log(sizes), np.log(values), 1)
    return float(slope)


def _holds(estimate: Estimate | None, truth: float) -> bool | None:
    return bool(estimate.low <= truth <= estimate.high) if estimate else None


def _share(answers: list[bool | None]) -> float | None:
    known = [answer for answer in answers if answer is not None]
    return float(np.mean(known)) if known else None


_OF_SLOPES = {
    "true_power": "Mean true power",
    "margin": "Mean margin",
    "narrows": "Said to narrow",
    "holds_width": "Holds the width's power",
    "holds_halves": "Holds a half's",
    "holds_midpoint": "Holds the midpoint's",
    "holds_gaps": "Holds a gap",
}
_WITH_THRESHOLDS = (*learners.SYSTEMS, *yes_or_no.SYSTEMS)
_HELD_OUT_THRESHOLDS = (*learners.HELD_OUT, *yes_or_no.HELD_OUT)

TRANSITIONS = Calibration(
    "calibration",
    "Error rates of the two rule sets",
    judge_transition,
    transitions.SYSTEMS,
    transitions.HELD_OUT,
    {
        "truth": "Truth",
        "rules": "Rules",
        "supported": "Supported",
        "rejected": "Rejected",
        "right_order": "Right order",
        "wrong_order": "Wrong order",
        "covers": "Holds f_c",
    },
)
THRESHOLDS = Calibration(
    "calibration-thresholds",
    "Error rates of the threshold's intervals",
    judge_threshold,
    _WITH_THRESHOLDS,
    _HELD_OUT_THRESHOLDS,
    _OF_SLOPES,
)
CAMPAIGNS = Calibration(
    "calibration-campaigns",
    "Error rates and costs of campaigns",
    judge_campaign,
    _WITH_THRESHOLDS,
    _HELD_OUT_THRESHOLDS,
    {"ends_at": "Ends at"}
    | _OF_SLOPES
    | {"grid_margin": "Mean margin of the grid", "spent": "Spent", "rounds": "Mean rounds"},
)
COLLAPSES = Calibration(
    "calibration-collapses",
    "Error rates of the data collapse",
    judge_collapse,
    scaling.SYSTEMS,
    scaling.HELD_OUT,
    {
        "reliable": "Reliable",
        "critical": "Holds the critical point",
        "inv_nu": "Holds 1/ν",
        "beta_over_nu": "Holds β/ν",
    },
)
BY_NAME = {
    "transitions": TRANSITIONS,
    "thresholds": THRESHOLDS,
    "campaigns": CAMPAIGNS,
    "collapses": COLLAPSES,
}
