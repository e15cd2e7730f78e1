"""The verdict on two starts in plain sentences."""

from fss.data.two_starts import TwoStarts
from fss.report import threshold_words
from fss.report.phrases import listed, show
from fss.report.terms import Names
from fss.verdict.conclusions import Hysteresis, SizeBracket


def answer(hysteresis: Hysteresis, starts: TwoStarts) -> str:
    """State the conclusion in one sentence."""
    both = "the {} and the {} start".format(*starts.names)
    return {
        "supported": (
            "There is hysteresis, the mark of a first-order transition: the gap between "
            f"{both} lasts, and grows {_with_size(starts)}."
        ),
        "rejected": f"There is no hysteresis: {both} meet at the largest sizes.",
        "inconclusive": f"The data cannot tell whether there is hysteresis between {both}.",
    }[hysteresis.verdict]


def why(hysteresis: Hysteresis, starts: TwoStarts, names: Names) -> list[str]:
    """Say where the starts meet, how their gap closes, and where they put the threshold."""
    if not hysteresis.by_size:
        return ["At no size do both starts have three controls across which the value changes."]
    size = names.size()
    groups = {
        "meet": [x for x in hysteresis.by_size if x.meets],
        "are still apart": [x for x in hysteresis.by_size if x.is_open],
        "cannot yet be compared": [x for x in hysteresis.by_size if not (x.meets or x.is_open)],
    }
    states = [f"{verb} at {size} = {_sizes(own)}" for verb, own in groups.items() if own]
    said = [f"The two starts {'; they '.join(states)}."]
    if outside := [x for x in hysteresis.by_size if not x.gap]:
        said.append(f"At {size} = {_sizes(outside)}, the grid misses an end of the bracket.")
    if groups["are still apart"]:
        said.append(_gap(hysteresis, starts, size, names.control()))
    if place := threshold_words.place(hysteresis, size):
        said.append(f"After unlimited time, the threshold lies between the starts. {place[0]}")
    return said


def _gap(hysteresis: Hysteresis, starts: TwoStarts, size: str, control: str) -> str:
    """Say whether the gap grows with size, and what shows that it lasts or may not."""
    grows, time = "grows" if hysteresis.grows else "is not known to grow", starts.time_label
    said = [f"The gap {grows} {_with_size(starts)}."]
    if exponent := hysteresis.time_exponent:
        said.append(f"At the largest sizes it goes as {time} to the power {show(exponent)}.")
    if stuck := [x for x in hysteresis.by_size if x.metastable_at is not None]:
        said.append(
            f"At {size} = {stuck[-1].size:g} and {control} = {stuck[-1].metastable_at:g}, each "
            "start stays in its own phase, unchanged."
        )
    said.append(f"Slow relaxation {'cannot' if hysteresis.lasts else 'may'} explain it.")
    return " ".join(said)


def _with_size(starts: TwoStarts) -> str:
    return "with size, relative to its place" if starts.has_relative_gaps else "with size"


def _sizes(brackets: list[SizeBracket]) -> str:
    return listed(f"{each.size:g}" for each in brackets)
