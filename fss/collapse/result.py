"""A collapse as its user gets it: plain values, text and a figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from fss.data.columns import Columns
from fss.scaling import search
from fss.scaling.form import PARAMETERS
from fss.scaling.points import Points
from fss.scaling.search import Window
from fss.stats.resampled import Estimate
from fss.verdict.conclusions import listed, show_control

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Collapse:
    """mean = size^(−β/ν) · F((control − critical) · size^(1/ν))."""

    critical: Estimate
    inv_nu: Estimate
    beta_over_nu: Estimate
    reliable: bool
    window: Window
    """Of the scaled control."""
    sizes: list[float]
    _found: search.CollapseFit = field(repr=False, compare=False)
    _points: Points = field(repr=False, compare=False)
    _labels: Columns = field(repr=False)
    _fixed: list[str] = field(repr=False)

    @property
    def points(self) -> pd.DataFrame:
        """As measured, as rescaled (`x`, `y`), and whether each was `kept`."""
        given = self._points
        x, y, _ = given.scaled(self._found.parameters)
        measured = {"size": given.size, "control": given.control, "mean": given.mean}
        return pd.DataFrame(measured).assign(err=given.error, x=x, y=y, kept=self._found.kept)

    def figure(self) -> "Figure":
        from fss.report.figures import canvas, collapse

        colours = canvas.colours_of(self._points.size)
        return collapse.collapse(self._points, self._found, self._labels, colours)

    def as_dict(self) -> dict[str, Any]:
        """What `fss.collapse --json` prints."""
        found = self._found
        return {name: each.value for name, each in found.estimates.items()} | {
            "errors": dict(zip(PARAMETERS, found.errors.tolist(), strict=True)),
            "intervals": {name: [each.low, each.high] for name, each in found.estimates.items()},
            "fixed": self._fixed,
            "quality": found.quality,
            "at_limit": found.at_limit,
            "reliable": self.reliable,
            "window": list(self.window),
            "sizes": self.sizes,
            "correction": found.correction,
            "doubts": found.doubts,
            "warnings": found.notes,
        }

    def __str__(self) -> str:
        found, (low, high) = self._found, self.window
        lines = [f"NOT RELIABLE: {'; '.join(found.doubts)}."] if found.doubts else []
        for name, each in found.estimates.items():
            text = f"{each.value:.10g} (fixed)" if name in self._fixed else show_control(each)
            lines.append(f"{name:<13} {text}")
        lines += [
            f"{'quality':<13} {found.quality:.3g} (near 1 is a collapse within noise)",
            f"It keeps {found.kept.sum()} of {len(found.kept)} points: the sizes "
            f"{listed(f'{size:g}' for size in self.sizes)}, in the scaled window {low:.3g} to "
            f"{high:.3g}.",
        ]
        if found.correction:
            lines.append(
                f"A correction to scaling is fitted, of about {100 * found.correction:.2g}% at the "
                "smallest of them."
            )
        lines += [f"warning: {note}" for note in found.notes]
        brackets = (
            "Brackets are 95% intervals, with corrections and the choice of points allowed for."
        )
        return "\n".join([*lines, brackets] if self.reliable else lines)


def fit(
    points: Points,
    labels: Columns,
    held: Sequence[float | None],
    window: Window | None,
    all_sizes: bool,
) -> Collapse:
    """`held` has a value or None for each parameter."""
    fixed = {name: x for name, x in zip(PARAMETERS, held, strict=True) if x is not None}
    found = search.collapse(points, fixed, window, all_sizes)
    critical, inv_nu, beta_over_nu = found.estimates.values()
    chosen = (found.reliable, found.window, found.sizes)
    return Collapse(critical, inv_nu, beta_over_nu, *chosen, found, points, labels, list(fixed))
