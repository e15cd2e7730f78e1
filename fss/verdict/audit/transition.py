"""The audit's verdict on a transition, put together from its tests.

A transition is `supported` only if every test holds, so its false-positive rate is at most that of
any one test whose claim is untrue. This is an intersection–union test (Berger, Technometrics 24,
295, 1982). It is `rejected` only if some test is refuted, and not because one fails to hold.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from fss.stats import fits
from fss.stats.resampled import stack, where
from fss.verdict import findings
from fss.verdict.audit import checks, order, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import AuditVerdict, Link
from fss.verdict.findings import Flag
from fss.verdict.study import FEWEST_CONTROLS, FEWEST_SEEDS, Study

FEWEST_AUDIT_SIZES = 4  # One more than the sigmoid has parameters.
FEWEST_INDEPENDENT = 8
_THIN = 0.5
"""A size is thin with less than this share of the samples of the fourth best sampled size."""


def judge(study: Study, extra_tests: Sequence[Check] = ()) -> tuple[AuditVerdict, Phases | None]:
    """Run the audit, and return its verdict with the two phases that it looked for.

    `extra_tests` are those that need more than the samples, such as that of training time. If there
    is too little data, or only 0 and 1, the verdict is inconclusive and the phases are None.

    A thin size may help to decide, but its noise must not undo what the others show. So if all
    sizes together leave the verdict open, it is that of the sizes that are not thin. So it is too
    if they reject, but a thin size's controls miss the peak, which then only seems low.
    """
    cells = list(study.samples.cells)
    if cells and all(np.isin(cell.values, (0, 1)).all() for cell in cells):
        reason = (findings.OnlyYesOrNo(),)
        return AuditVerdict("inconclusive", shortfalls=reason, flags=_flags(study)), None
    verdict, phases = _judge_all_sizes(study, extra_tests)
    if verdict.transition == "supported" or not (thin := _thin_sizes(study)):
        return verdict, phases
    rest = study.without(thin)
    if verdict.transition == "rejected" and _thin_span_the_peak(study, rest):
        return verdict, phases
    of_rest, phases_of_rest = _judge_all_sizes(rest, extra_tests)
    if of_rest.shortfalls:
        return verdict, phases
    flags = of_rest.flags | _flags(study) | findings.by_name(findings.ThinSizes(thin))
    return dataclasses.replace(of_rest, flags=flags), phases_of_rest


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


def _judge_all_sizes(
    study: Study, extra_tests: Sequence[Check]
) -> tuple[AuditVerdict, Phases | None]:
    flags, shortfalls = _flags(study), study.shortfall(FEWEST_AUDIT_SIZES)
    if not shortfalls and (count := study.independent) < FEWEST_INDEPENDENT:
        in_blocks = study.bootstrap.correlation_time > 1
        shortfalls["more seeds"] = findings.TooFewIndependent(count, FEWEST_INDEPENDENT, in_blocks)
    if shortfalls:
        needed = (
            *shortfalls,
            *(each for test in extra_tests if not test.holds.value for each in test.remedies),
        )
        lacking = tuple(shortfalls.values())
        return AuditVerdict("inconclusive", shortfalls=lacking, flags=flags, remedies=needed), None

    peaks = checks.Peaks.of(study)
    growth = fits.trend(study.sizes, peaks.log_heights)
    resolved, climbs_out = checks.is_resolved(study.largest), checks.climbs_out(study)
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
    orders, of_order = order.orders(study, resolved)
    orders = where(supported, orders, "unresolved")

    if rejected.value:
        decisive = [test for test in tests if test.refuted.value]
    else:
        decisive = [test for test in tests if not test.holds.value]
    remedies = [remedy for test in decisive for remedy in test.remedies]
    if not resolved.value:
        remedies.insert(0, "finer grid")
        flags |= findings.by_name(findings.CoarseGrid())
    if climbs_out.value:
        flags |= findings.by_name(findings.PeakAtEdge())
    if study.dimension is None and growth.value < 0:
        flags |= findings.by_name(findings.VarianceFalls())
    verdict = AuditVerdict(
        transition=transition.value,
        order=orders.value,
        transition_share=transition.recurrence,
        order_share=orders.recurrence,
        links=tuple(test.link for test in tests),
        order_link=Link.of("Order", orders != "unresolved", of_order),
        decisive_links=tuple(test.link for test in decisive),
        f_c=two_phases.critical_point(study, phases),
        gamma_over_nu=growth.interval,
        flags=flags,
        remedies=tuple(dict.fromkeys(remedies)) if transition.value == "inconclusive" else (),
    )
    return verdict, phases


def _flags(study: Study) -> dict[str, Flag]:
    """Return the warnings about the samples that need no test to have run."""
    flags: list[Flag] = []
    if any(curve.mean.value.min() < 0 < curve.mean.value.max() for curve in study.curves):
        flags.append(findings.MeanThroughZero())
    if (time := study.bootstrap.correlation_time) > 1:
        flags.append(findings.CorrelatedSamples(time))
    if study.left_out and study.curves:
        flags.append(findings.CellsLeftOut(study.left_out, FEWEST_SEEDS, FEWEST_CONTROLS))
    return findings.by_name(*flags)
