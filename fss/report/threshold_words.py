"""The threshold's verdict in plain sentences."""

from fss.report.phrases import listed, show, show_control
from fss.report.terms import Names
from fss.stats import size_laws
from fss.stats.resampled import Estimate
from fss.verdict.conclusions import Threshold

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
    said, size = [], names.size() if threshold.located else ""
    if exponent := threshold.width_exponent:
        meaning = "A clearly negative power is what “sharp” means."
        if exponent.high < 0 and threshold.sharp != "supported":
            meaning = (
                "So it narrows, but too little for “sharp”, or not over the upper half of the "
                "sizes."
            )
        said.append(
            f"Relative to its place, the threshold's width goes as {size} to the power "
            f"{show(exponent)}. {meaning}"
        )
    if threshold.midpoint_exponent:
        power = f"Its place goes as {size} to the power {show(threshold.midpoint_exponent)}."
        said.append(f"{power} {_laws(threshold, size)}".strip())
    if (shift := threshold.time_shift) and threshold.time != "moving":
        percent = Estimate(100 * shift.value, 100 * shift.low, 100 * shift.high)
        said.append(f"In the second half of training it moved by {show(percent, 2)} per cent.")
    if threshold.located and (absent := [x for x in threshold.by_size if not x.midpoint]):
        said.append(
            f"It is not inside the grid at {size} = {listed(f'{x.size:g}' for x in absent)}."
        )
    return said


def _laws(threshold: Threshold, size: str) -> str:
    """Name the law that moving midpoints follow best, and any rivals that fit nearly as well."""
    if threshold.law is None:
        return ""
    words = {
        size_laws.POWER: f"a power of {size}",
        size_laws.LOG_OVER_SIZE: f"ln {size} / {size}",
        size_laws.LOG_POWER: f"a power of ln {size}",
        size_laws.LIMIT: "a slow approach to a far limit",
    }
    best = threshold.laws[threshold.law]
    rivals = [
        words[k]
        for k, aic in threshold.laws.items()
        if k != threshold.law and aic < best + _RIVAL_AIC
    ]
    but = f", but {listed(rivals)} cannot be ruled out" if rivals else ""
    return f"Of the laws without a limit, {words[threshold.law]} fits best{but}."
