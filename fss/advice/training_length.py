"""Which sizes should train for longer."""

from fss.advice import open_questions
from fss.advice.situation import Situation
from fss.data.time_cuts import HALF
from fss.verdict.conclusions import SizeThreshold
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

_SAFE_SHARE = 0.5
"""Training goes on until the shift is below this share of `negligible_shift`.

A shift that is nearer to the rule would take very many seeds to prove below it.
"""
_LEAST_GAIN = 0.05
"""Networks are still learning if an accuracy rose by this much in the second half of training."""


def too_short(situation: Situation) -> list[float]:
    """Return the sizes whose seeds, however few, show that their training is too short."""
    if not situation.design.steps:
        return []
    sizes = {size for size in situation.design.sizes if _moves(situation, size)}
    if sizes and open_questions.is_measured(situation):
        sizes -= {each.size for each in situation.threshold.by_size if each.time == "converged"}
    if situation.grid.starts:  # An open bracket shows with far fewer seeds than a shift does.
        sizes |= {each.size for each in situation.threshold.by_size if each.time == "moving"}
    return [x for x in situation.design.sizes if x in sizes or _may_lack_time(situation, x)]


def unsettled(situation: Situation) -> list[float]:
    """Return the sizes that the verdict finds moving.

    If only the training time is still open, they include those whose shift is too near the rule.
    """
    if not situation.design.steps or not open_questions.is_measured(situation):
        return []
    verdict, safe = situation.threshold, _SAFE_SHARE * situation.rules.negligible_shift
    is_rest_decided = "inconclusive" not in (verdict.sharp, verdict.location)
    is_last = is_rest_decided and verdict.time == "inconclusive"

    def is_too_near(own: SizeThreshold) -> bool:
        least = own.time_shift.low if own.time_shift else 0
        return own.time == "inconclusive" and (least > safe or _moves(situation, own.size, 0))

    return [x.size for x in verdict.by_size if x.time == "moving" or (is_last and is_too_near(x))]


def _moves(situation: Situation, size: float, errors: float = 1) -> bool:
    """Return whether the threshold's shift is more than so many standard errors above what is safe.

    The shift shows in the seeds that generalised late, so with k of them its relative error is
    1 / √k. That needs no fit, and holds for a threshold outside the grid too.
    """
    now, earlier = situation.posteriors[size], situation.earlier_tally(size)
    if (late := (now.tally.yeses - earlier.yeses).sum()) < 2:
        return False
    shift = abs(situation.posterior_of(size, earlier).midpoint - now.midpoint)
    safe = _SAFE_SHARE * situation.rules.negligible_shift * abs(now.midpoint)
    return bool(shift * (1 - errors / late**0.5) > safe)


def _may_lack_time(situation: Situation, size: float) -> bool:
    """Return whether a size whose seeds mostly fail may only need more steps.

    That is so if they were still learning. Where no other control can help, it is also tried if a
    smaller size needed more steps, or if there are too few sizes without this one.
    """
    tally, design = situation.posteriors[size].tally, situation.design
    is_stuck = size not in situation.active and bool(tally.mostly_no.any())
    if (is_stuck or not tally.mostly_yes.any()) and _is_learning(situation, size):
        return True
    is_behind = any(design.steps[x] > design.steps[size] for x in situation.active if x < size)
    to_come = set(situation.scope.asked.sizes) - set(design.sizes) if situation.may_grow else ()
    is_needed = len(situation.active) + len(to_come) < FEWEST_THRESHOLD_SIZES
    return is_stuck and (is_behind or is_needed)


def _is_learning(situation: Situation, size: float) -> bool:
    """Return whether, in some cell, a mean accuracy rose clearly in the second half of training."""
    record, rows = situation.grid.training, situation.grid.rows
    assert record is not None
    for name in ("train_accuracy", "test_accuracy"):
        now, earlier = record.column(name), record.column(HALF.column(name))
        if now is not None and earlier is not None:
            gains = (now - earlier)[rows["size"] == size].groupby(rows["control"])
            if (gains.mean() - 2 * gains.sem().fillna(1)).max() > _LEAST_GAIN:
                return True
    return False
