"""The audit's verdict on a transition, put together from its tests.

A transition is `supported` only if every test holds, so its false-positive rate is at most that of
any one test whose claim is untrue. This is an intersection–union test (Berger, Technometrics 24,
295, 1982). It is `rejected` only if some test is refuted, and not because one fails to hold.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from fss.stats import fits
from fss.stats.resampled import stack, where
from fss.verdict.audit import checks, order, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import AuditVerdict, Flags, Link, Remedy, make_link
from fss.verdict.phrases import listed_numbers, with_verb
from fss.verdict.study import FEWEST_CONTROLS, FEWEST_SEEDS, Study

FEWEST_AUDIT_SIZES = 4  # One more than the sigmoid has parameters.
FEWEST_INDEPENDENT = 8
_THIN = 0.5
"""A size is thin with less than this share of the samples of the fourth best sampled size."""


@dataclass(frozen=True)
class Workings:
    """How the audit came to its verdict, for the report to explain and to draw."""

    obstacle: str = ""
    """Why no test ran, if none did."""
    phases: Phases | None = None
    """The two phases that the tests looked for."""
    decisive_links: tuple[Link, ...] = ()
    """The links that refute the transition if it is rejected, and otherwise all that fail."""


def judge(study: Study, extra_tests: Sequence[Check] = ()) -> tuple[AuditVerdict, Workings]:
    """Run the audit.

    `extra_tests` are those that need more than the samples, such as that of training time. If there
    is too little data, or only 0 and 1, no test runs and the verdict is inconclusive.

    A thin size may help to decide, but its noise must not undo what the others show. So if all
    sizes together leave the verdict open, it is that of the sizes that are not thin. So it is too
    if they reject, but a thin size's controls miss the peak, which then only seems low.
    """
    if study.is_yes_or_no:
        obstacle = (
            "every value is 0 or 1, so the variance only repeats the mean; the question for such "
            "outcomes is whether their threshold narrows"
        )
        return _not_run(study, obstacle, remedies=[])
    verdict, workings = _judge_all_sizes(study, extra_tests)
    if verdict.transition == "supported" or not (thin := _thin_sizes(study)):
        return verdict, workings
    rest = study.without(thin)
    if verdict.transition == "rejected" and _thin_span_the_peak(study, rest):
        return verdict, workings
    verdict_of_rest, workings_of_rest = _judge_all_sizes(rest, extra_tests)
    if workings_of_rest.obstacle:
        return verdict, workings
    flags = verdict_of_rest.flags | _sample_flags(study)
    flags["thin_sizes"] = (
        f"the audit leaves out size {listed_numbers(thin)}, which had too few samples to add to "
        "the others"
    )
    return dataclasses.replace(verdict_of_rest, flags=flags), workings_of_rest


def _thin_sizes(study: Study) -> tuple[float, ...]:
    """Return the sizes that have far fewer samples than the best sampled, or too few to a cell.

    There are none if the audit could not run without them.
    """
    totals = {
        curve.size: curve.counts.sum() * (curve.series.typical_count >= FEWEST_INDEPENDENT)
        for curve in study.curves
    }
    if len(totals) < FEWEST_AUDIT_SIZES:
        return ()
    enough = _THIN * sorted(totals.values())[-FEWEST_AUDIT_SIZES]
    return tuple(size for size, total in totals.items() if total < enough)


def _thin_span_the_peak(study: Study, rest: Study) -> bool:
    """Tell whether each size that `rest` lacks has controls on both sides of its last peak."""
    largest = rest.pooled[-1]
    peak = largest.controls[largest.variance.argmax().value]
    thin = (curve for curve in study.curves if curve.size not in rest.sizes)
    return all(curve.controls[0] < peak < curve.controls[-1] for curve in thin)


def _shortfall(study: Study) -> dict[Remedy, str]:
    """Say what there is too little of for the audit, by remedy."""
    if lacking := study.shortfall(FEWEST_AUDIT_SIZES):
        return lacking
    if study.independent >= FEWEST_INDEPENDENT:
        return {}
    what = "independent blocks" if study.bootstrap.correlation_time > 1 else "seeds"
    counts = f"{study.independent} to a cell; the audit needs {FEWEST_INDEPENDENT}"
    return {"more seeds": f"too few {what} ({counts})"}


def _not_run(study: Study, obstacle: str, remedies: list[Remedy]) -> tuple[AuditVerdict, Workings]:
    verdict = AuditVerdict(
        "inconclusive", reason=obstacle, flags=_sample_flags(study), remedies=tuple(remedies)
    )
    return verdict, Workings(obstacle)


def _remedies(tests: Sequence[Check]) -> list[Remedy]:
    return [remedy for test in tests for remedy in test.remedies]


def _judge_all_sizes(study: Study, extra_tests: Sequence[Check]) -> tuple[AuditVerdict, Workings]:
    if lacking := _shortfall(study):
        failed = [test for test in extra_tests if not test.holds.value]
        return _not_run(study, "; ".join(lacking.values()), [*lacking, *_remedies(failed)])

    peaks = checks.measure_peaks(study)
    growth = fits.trend(study.sizes, peaks.log_heights)
    resolved = checks.is_resolved(study.largest)
    climbs_out = checks.climbs_out(study)
    phases = two_phases.find(study)
    tests = [
        checks.sharpening(study, phases),
        checks.crossing(phases),
        checks.common_boundary(study),
        checks.peak_inside(study),
        checks.growth(study, peaks, phases),
        checks.null_models(study, peaks),
        *extra_tests,
    ]
    supported = stack(test.holds for test in tests).all()
    # Nothing is refuted by a grid that the transition could lie beyond, or hide inside.
    rejected = stack(test.refuted for test in tests).any() & ~climbs_out & resolved
    transition = where(supported, "supported", where(rejected, "rejected", "inconclusive"))
    orders, order_evidence = order.orders(study, resolved)
    orders = where(supported, orders, "unresolved")

    if rejected.value:
        decisive = [test for test in tests if test.refuted.value]
    else:
        decisive = [test for test in tests if not test.holds.value]
    remedies = _remedies(decisive)
    flags = _sample_flags(study)
    if not resolved.value:
        remedies.insert(0, "finer grid")
        flags["coarse_grid"] = "at the largest size the mean jumps between neighbouring controls"
    if climbs_out.value:
        flags["peak_at_edge"] = "the variance is still rising at the edge of the grid"
    if study.dimension is None and growth.value < 0:
        flags["variance_falls"] = "the variance's peak falls with size"
    links = [test.link for test in tests]
    links.append(make_link("Order", orders != "unresolved", order_evidence))
    verdict = AuditVerdict(
        transition=transition.value,
        order=orders.value,
        reason="; ".join(test.evidence for test in decisive) or "every test holds",
        transition_share=transition.recurrence,
        order_share=orders.recurrence,
        links=tuple(links),
        f_c=two_phases.critical_point(study, phases),
        gamma_over_nu=growth.interval,
        flags=flags,
        remedies=tuple(dict.fromkeys(remedies)) if transition.value == "inconclusive" else (),
    )
    return verdict, Workings(phases=phases, decisive_links=tuple(test.link for test in decisive))


def _sample_flags(study: Study) -> Flags:
    """Return the warnings about the samples that need no test to have run."""
    flags: Flags = {}
    if any(curve.mean.value.min() < 0 < curve.mean.value.max() for curve in study.curves):
        flags["mean_through_zero"] = (
            "the mean passes through zero, which alone makes the curves in the paper's test cross"
        )
    if (correlation_time := study.bootstrap.correlation_time) > 1:
        flags["correlated_samples"] = (
            f"consecutive samples are correlated, up to {correlation_time:.1f} to one independent "
            "sample, so they were resampled in blocks"
        )
    if study.left_out and study.curves:
        flags["cells_left_out"] = (
            f"{with_verb(study.left_out, 'cell', 'was', 'were')} left out for having under "
            f"{FEWEST_SEEDS} samples, or a size with under {FEWEST_CONTROLS} control values"
        )
    return flags
