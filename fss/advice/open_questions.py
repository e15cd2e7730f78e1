"""Which questions about a grid still need samples.

A campaign looks at its verdict again and again, and could stop on a lucky one. Its grid is judged
at a fifth of `alpha`, and while it can go on it stops only for a *firm* verdict, which holds at
half of that. With the information doubling from one look to the next, eleven looks and a last one
then keep a one-sided test's true level below `alpha`.
"""

import numpy as np

from fss.advice.proposals import ENOUGH_IF_SMOOTH, LEAST_INFORMATION, DesignBuilder, Target
from fss.advice.situation import FIRM_LEVEL, Situation
from fss.verdict import findings, sharpness, threshold
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

_FIRM_SHARE = 0.8
"""Support for a transition is firm if it recurs in this share of the resamples."""


def is_measured(situation: Situation) -> bool:
    """Return whether the thresholds have enough seeds near them for a look at their verdict."""
    information = [situation.posteriors[size].information for size in situation.active]
    if len(information) < FEWEST_THRESHOLD_SIZES:
        return False
    return bool(np.median(information) >= LEAST_INFORMATION * 2 / 3)


def of_threshold(situation: Situation) -> Target | None:
    """Return what more seeds should measure next, or None if they have nothing left to tell."""
    if not is_measured(situation):
        return "midpoints"
    verdict, is_campaign = situation.threshold, situation.grid.is_campaign
    # Seeds at the middle tell nothing of the width, so they would leave a lucky verdict as it is.
    if not _are_widths_exhausted(situation) and (
        verdict.sharp == "inconclusive" or (is_campaign and not _is_sharpness_firm(situation))
    ):
        return "sharp"
    if verdict.location == "inconclusive":
        return "location"
    if is_campaign and situation.stricter.location != verdict.location:
        return "location"
    return "time" if verdict.time == "inconclusive" else None


def needs_audit(situation: Situation) -> bool:
    """Return whether the audit is open, or supports a campaign's transition but not firmly.

    Not every test of the audit has a significance level, so firmness goes by the resamples.
    """
    audit = situation.analysis.verdict.audit
    is_shaky = audit.transition == "supported" and (audit.transition_share or 0) < _FIRM_SHARE
    return is_transition_open(situation) or (situation.grid.is_campaign and is_shaky)


def is_transition_open(situation: Situation) -> bool:
    """Return whether the audit is inconclusive in a way that more data could mend.

    They cannot if the judged observable does not respond to generalisation, or is only 0 or 1.
    """
    audit = situation.analysis.verdict.audit
    is_yes_or_no = any(isinstance(each, findings.OnlyYesOrNo) for each in audit.shortfalls)
    return audit.transition == "inconclusive" and not (audit.misses_grokking or is_yes_or_no)


def is_decided(situation: Situation, with_audit: bool) -> bool:
    """Return whether the verdict, as a report gives it, leaves nothing open or still moving."""
    if situation.outcomes is not None:
        verdict = situation.threshold
        is_settled = verdict.time in (None, "converged")
        if "inconclusive" in (verdict.sharp, verdict.location) or not is_settled:
            return False
    return not (with_audit and is_transition_open(situation))


def _are_widths_exhausted(situation: Situation) -> bool:
    """Return whether every size has a smooth rise, of whose width more seeds would tell no more."""
    present = DesignBuilder(situation.design, situation.scope)
    return all(
        situation.is_smooth(size) and present.worth(size, rise, True) > 0.8 * ENOUGH_IF_SMOOTH
        for size, rise in situation.judged.items()
    )


def _is_sharpness_firm(situation: Situation) -> bool:
    """Return whether the verdict on the sharpness holds at the stricter level.

    The rival that levels off may be ruled out by a fit with no level, as luck would do at some
    look. So support is firm only if the upper half of the sizes narrow at that level too.
    """
    if (sharp := situation.threshold.sharp) == "supported":
        study = situation.fit.outcomes
        widths = threshold.log_widths_of(study, situation.fit.judged)
        assert widths, "Support rests on these widths."
        if not sharpness.late_slope(widths).is_below(0, FIRM_LEVEL * study.rules.alpha):
            return False
    return situation.stricter.sharp == sharp
