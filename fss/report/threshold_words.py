"""The threshold's verdict in plain sentences."""

from fss.report.phrases import listed, show, show_control
from fss.report.terms import Names, laws
from fss.stats import size_laws
from fss.stats.resampled import Estimate
from fss.verdict.conclusions import Hysteresis, SizeThreshold, Threshold
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

_SHARP = {
    "supported": "is sharp",
    "rejected": "is not sharp",
    "inconclusive": "may or may not be sharp",
}
_TIME = {
    "converged": "It has settled in training time.",
    "moving": "It was still moving when training ended, so it describes this length of training.",
    "inconclusive": "",
}
_RIVAL_AIC = 4


def answer(threshold: Threshold, names: Names, room: int = 2) -> list[str]:
    """State the threshold's verdict in at most `room` sentences.

    If the threshold was still moving when training ended, even a single sentence says so.
    """
    subject = "The threshold of generalisation" if names.of_networks else "The threshold"
    if not (located := threshold.located):
        return [f"{subject} is not inside the grid at any size."]
    first, last = located[0], located[-1]
    assert first.midpoint and last.midpoint
    half = "half the seeds generalise" if names.of_networks else "half the outcomes are 1"
    places = (
        f"{half} at {names.control()} = {first.midpoint.value:.3g} for {names.size()} = "
        f"{first.size:g}"
    )
    if last is not first:
        places += f", and at {last.midpoint.value:.3g} for {last.size:g}"
    findings = _findings(threshold, falls=last.midpoint.value < first.midpoint.value)
    time = _TIME[threshold.time or "inconclusive"]
    if room == 1 and threshold.time == "moving":
        subject += " was still moving when training ended; at this length of training it"
    return [f"{subject} {findings}: {places}.", *filter(None, [time])][:room]


def _findings(threshold: Threshold, falls: bool) -> str:
    """Say whether the threshold is sharp and whether it settles, starting with what is known.

    A significant drift is reported even if it is unknown whether it ends at a limit.
    """
    exponent, sharp = threshold.midpoint_exponent, _SHARP[threshold.sharp]
    if threshold.width_exponent is None and exponent is None:
        return "is measured at too few sizes to judge"
    drift = f"{'falls' if falls else 'rises'} as size grows"
    if threshold.location == "fixed":
        place = f"settles at {show_control(threshold.limit)} as size grows"
    elif threshold.location == "moving":
        place = drift
    elif exponent and (exponent.high < 0 if falls else exponent.low > 0):
        place = f"{drift}, perhaps towards a limit"
    else:
        return f"{sharp}, and it is unclear whether it settles as size grows"
    if threshold.sharp == "inconclusive":
        return f"{place}, and it {sharp}"
    return f"{sharp}, and it {place}"


def why(threshold: Threshold, names: Names) -> list[str]:
    """Give the numbers behind the threshold's verdict, in sentences."""
    if not threshold.located:
        return []
    size = names.size()
    said = [*_width(threshold, size), *place(threshold, size), *_time(threshold, size)]
    if absent := [x for x in threshold.by_size if not x.midpoint]:
        said.append(f"It is not inside the grid at {size} = {_sizes(absent)}.")
    return said


def _width(threshold: Threshold, size: str) -> list[str]:
    """Say by how much the judged width changed, over which sizes, and whether it levels off."""
    exponent, ratio, of_accuracy = (
        threshold.width_exponent,
        threshold.width_ratio,
        threshold.width_of == "accuracy",
    )
    if not (exponent and ratio and threshold.width_sizes):
        if of_accuracy and len(threshold.located) >= FEWEST_THRESHOLD_SIZES:
            return [
                "Sharpness is judged on the rise of held-out accuracy, which the grid spans at too "
                "few sizes."
            ]
        return []
    first, last = threshold.width_sizes
    subject = (
        "the width over which held-out accuracy rises" if of_accuracy else "the threshold's width"
    )
    change = (
        f"From {size} = {first:g} to {last:g}, {subject} goes to {ratio.value:.0%} "
        f"[{ratio.low:.0%}, {ratio.high:.0%}] of what it was, relative to its place. That is "
        f"{size} to the power {show(exponent)}."
    )
    if threshold.levels_off == "supported":
        return [f"{change} It narrows at first, but then it levels off."]
    if threshold.sharp == "supported":
        return [f"{change} It does not level off over these sizes, which is what “sharp” means."]
    if exponent.high < 0 and threshold.levels_off == "inconclusive":
        return [f"{change} So it narrows, but a width that levels off fits about as well."]
    return [f"{change} “Sharp” needs a clearly negative power."]


def place(threshold: Threshold | Hysteresis, size: str) -> list[str]:
    """Say how the midpoints depend on size: the best law, how well it fits, and its rivals."""
    if not (threshold.midpoint_exponent and (fit := threshold.law_fit)):
        return []
    words = laws(size)
    said = [
        f"On average its place goes as {size} to the power {show(threshold.midpoint_exponent)}."
    ]
    misfit = f"χ² = {fit.chi_squared:,.1f} on {fit.freedom} degrees of freedom"
    if not fit.fits:
        said.append(f"None of the laws tried fits the midpoints: {words[fit.law]} has {misfit}.")
    elif fit.freedom and threshold.location != "inconclusive":
        rivals = [
            words[name]
            for name, aic in threshold.laws.items()
            if threshold.law and name not in (fit.law, size_laws.LIMIT)
            if aic < threshold.laws[fit.law] + _RIVAL_AIC
        ]
        but = f", but {listed(rivals)} would do too" if rivals else ""
        said.append(f"The midpoints follow {words[fit.law]} ({misfit}){but}.")
    if threshold.location != "fixed" and (limit := threshold.fitted_limit):
        said.append(f"Fitted as a free parameter, their limit is {show_control(limit)}.")
    return [" ".join(said)]


def _time(threshold: Threshold, size: str) -> list[str]:
    """Say at which sizes the threshold was still moving, or else how little it moved."""
    shifts = {
        x.size: x.time_shift.value for x in threshold.by_size if x.time_shift and x.time == "moving"
    }
    if shifts:
        moves = listed(f"{shift:.0%} at {each:g}" for each, shift in shifts.items())
        settled = [x for x in threshold.by_size if x.time == "converged"]
        rest = f" It had settled at {size} = {_sizes(settled)}." if settled else ""
        return [f"In the second half of training it moved, for each {size}, by {moves}.{rest}"]
    if not (mean := threshold.time_shift):
        return []
    percent = Estimate(100 * mean.value, 100 * mean.low, 100 * mean.high)
    return [f"In the second half of training it moved by {show(percent, 2)} per cent."]


def _sizes(thresholds: list[SizeThreshold]) -> str:
    return listed(f"{each.size:g}" for each in thresholds)
