"""The audited verdict, from its tests.

A transition is `supported` only if every test holds, so its false-positive rate is at most that of
any one test whose claim is untrue. It is `rejected` only on evidence against, not for want of it.
"""

from collections.abc import Sequence

from fss.stats import fits
from fss.stats.resampled import stack, where
from fss.verdict.audit import checks, order, two_phases
from fss.verdict.audit.checks import Check
from fss.verdict.audit.two_phases import Phases
from fss.verdict.conclusions import AuditVerdict, Link
from fss.verdict.study import FEWEST_CONTROLS, FEWEST_SEEDS, Study

FEWEST_AUDIT_SIZES = 4  # One more than the sigmoid has parameters.
FEWEST_INDEPENDENT = 8


def judge(study: Study, more: Sequence[Check] = ()) -> tuple[AuditVerdict, Phases | None]:
    """`more` are tests that need more than the samples, such as that of training time."""
    flags, lacks = _flags(study), study.shortfall(FEWEST_AUDIT_SIZES)
    if not lacks and (count := study.independent) < FEWEST_INDEPENDENT:
        unit = "independent blocks" if "correlated_samples" in flags else "seeds"
        lacks["more seeds"] = (
            f"too few {unit} ({count} to a cell; the audit needs {FEWEST_INDEPENDENT})"
        )
    if lacks:
        reason = "; ".join(lacks.values())
        needed = (
            *lacks,
            *(each for test in more if not test.holds.value for each in test.remedies),
        )
        return AuditVerdict("inconclusive", reason=reason, flags=flags, remedies=needed), None

    peaks = checks.Peaks.of(study)
    growth = fits.trend(study.sizes, peaks.log_heights)
    resolved, climbs_out = checks.is_resolved(study.largest), checks.climbs_out(study)
    found = two_phases.find(study)
    tests = [
        checks.sharpening(study),
        checks.crossing(found),
        checks.common_boundary(study),
        checks.peak_inside(study),
        checks.growth(study, peaks),
        checks.null_models(study, peaks),
        *more,
    ]
    supported = stack(test.holds for test in tests).all()
    # Nothing is refuted by a grid that the transition could lie beyond, or hide inside.
    rejected = stack(test.refuted for test in tests).any() & ~climbs_out & resolved
    transition = where(supported, "supported", where(rejected, "rejected", "inconclusive"))
    orders, about_order = order.orders(study, resolved)
    orders = where(supported, orders, "unresolved")

    if rejected.value:
        failed = [test for test in tests if test.refuted.value]
    else:
        failed = [test for test in tests if not test.holds.value]
    remedies = [remedy for test in failed for remedy in test.remedies]
    if not resolved.value:
        remedies.insert(0, "finer grid")
        flags["coarse_grid"] = "at the largest size the mean jumps between neighbouring controls"
    if climbs_out.value:
        flags["peak_at_edge"] = "the variance is still rising at the edge of the grid"
    if study.dimension is None and growth.value < 0:
        flags["variance_falls"] = "the variance's peak falls with size"
    links = [Link.of(test.name, test.holds, test.evidence) for test in tests]
    verdict = AuditVerdict(
        transition=transition.value,
        order=orders.value,
        reason="; ".join(test.evidence for test in failed) or "every test holds",
        transition_share=transition.recurrence,
        order_share=orders.recurrence,
        links=(*links, Link.of("Order", orders != "unresolved", about_order)),
        f_c=two_phases.critical_point(study, found),
        gamma_over_nu=growth.interval,
        flags=flags,
        remedies=tuple(dict.fromkeys(remedies)) if transition.value == "inconclusive" else (),
    )
    return verdict, found


def _flags(study: Study) -> dict[str, str]:
    flags = {}
    if any(curve.mean.value.min() < 0 < curve.mean.value.max() for curve in study.curves):
        flags["mean_through_zero"] = (
            "the mean passes through zero, which alone makes the curves in the paper's test cross"
        )
    if (time := study.bootstrap.correlation_time) > 1:
        flags["correlated_samples"] = (
            f"consecutive samples are correlated, up to {time:.1f} to one independent sample, so "
            "they were resampled in blocks"
        )
    if study.left_out and study.curves:
        flags["cells_left_out"] = (
            f"{study.left_out} cells were left out for having under {FEWEST_SEEDS} samples, or "
            f"a size with under {FEWEST_CONTROLS} control values"
        )
    return flags
