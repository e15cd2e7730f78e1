"""A user's own words for the axes and legends of every figure, as `--label` gives them."""

import re
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.text import Text

from observables.support.errors import UserError

Labels = dict[str, str]
"""The user's text for each of ours. Theirs may hold mathematics between dollar signs."""


def from_flags(assignments: Sequence[str], roles: dict[str, list[str]]) -> Labels:
    """Read texts of the form `OLD=NEW`. An old text that is one of `roles` means its columns."""
    labels: Labels = {}
    for assignment in assignments:
        old, _, new = (part.strip() for part in assignment.partition("="))
        if not (old and new):
            raise UserError(f"--label {assignment}: write it as 'control=Training fraction'")
        figure = Figure()
        figure.text(0, 0, new)
        try:
            figure.draw_without_rendering()
        except ValueError as error:
            raise UserError(f"--label {assignment}: its mathematics cannot be typeset") from error
        labels |= {name: new for name in (old, *roles.get(old, ())) if name}
    return labels


def apply(figure: Figure, labels: Labels) -> Figure:
    """Replace each old text wherever it stands as whole words, or as a typeset letter."""
    if not labels:
        return figure
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    # The last choice passes over any other mathematics.
    expression = re.compile(rf"\$({names})\$|(?<![\w(])({names})(?![\w)])|\$[^$]*\$")

    def replace(match: re.Match[str]) -> str:
        return labels.get(match[1] or match[2], match[0])

    for text in figure.findobj(Text):
        text.set_text(expression.sub(replace, text.get_text()))
    return figure
