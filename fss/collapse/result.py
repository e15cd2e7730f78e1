"""A collapse as its user gets it: plain values, text and a figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from fss.collapse.fit import search
from fss.collapse.fit.points import Points
from fss.collapse.fit.terms import PARAMETERS
from fss.collapse.fit.trials import Window
from fss.collapse.loading import Loaded
from fss.data.columns import Columns
from fss.stats.resampled import Estimate
from fss.verdict.phrases import listed, show_control

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Collapse:
    """A fitted data collapse, as `fss.fit_collapse` returns it. Printing it gives a summary.

    The form is mean = size^(−β/ν) · F((control − critical) · size^(1/ν)), with corrections to
    scaling. Each estimate has a `value`, and the ends `low` and `high` of its 95% interval. For a
    parameter that was held fixed, all three are equal.

    Attributes:
        critical: The estimate of the critical value of the control.
        inv_nu: The estimate of the exponent 1/ν.
        beta_over_nu: The estimate of the exponent β/ν.
        reliable: Whether the fit passed every check. If not, do not use the estimates;
            `as_dict()["doubts"]` gives the reasons.
        window: The lowest and the highest scaled control, (control − critical) · size^(1/ν), of the
            range that was fitted.
        sizes: The sizes that the fit uses. The search may have dropped the smallest.
    """

    critical: Estimate
    inv_nu: Estimate
    beta_over_nu: Estimate
    reliable: bool
    window: Window
    sizes: list[float]
    _fit: search.CollapseFit = field(repr=False, compare=False)
    _points: Points = field(repr=False, compare=False)
    _labels: Columns = field(repr=False)
    _fixed: list[str] = field(repr=False)

    @property
    def points(self) -> pd.DataFrame:
        """A table with a row for each size and control.

        The columns `size`, `control`, `mean` and `err` are as measured. `x` is the scaled control,
        `y` is mean · size^(β/ν), and `kept` says whether the fit uses the point.
        """
        given = self._points
        x, y, _ = given.scaled(self._fit.parameters)
        measured = {"size": given.size, "control": given.control, "mean": given.mean}
        return pd.DataFrame(measured).assign(err=given.error, x=x, y=y, kept=self._fit.kept)

    def figure(self) -> "Figure":
        """Return a matplotlib figure of the means before and after rescaling. Nothing is saved."""
        from fss.report.figures import canvas, collapse

        colours = canvas.colours_of(self._points.size)
        return collapse.collapse(self._points, self._fit, self._labels, colours)

    def as_dict(self) -> dict[str, Any]:
        """Return what `python -m fss.collapse --json` prints, except for the figure's path.

        Its keys are:

        - `critical`, `inv_nu`, `beta_over_nu`: The estimates' values.
        - `errors`, `intervals`: The standard error and the 95% interval of each, by name.
        - `fixed`: The names of the parameters that were held fixed.
        - `quality`: χ² per degree of freedom, which is near 1 for a collapse within noise.
        - `at_limit`: Whether a parameter ended at one of the search's bounds.
        - `reliable`, `window`, `sizes`: The attributes of these names.
        - `correction`: The relative strength of the corrections to scaling at the smallest size
          that is used, or None if the data do not clearly need any.
        - `doubts`: The reasons why the fit is not reliable.
        - `warnings`: Notes that do not make it unreliable, such as what was assumed about errors.
        """
        fit = self._fit
        estimates = fit.estimates.items()
        return {
            **{name: estimate.value for name, estimate in estimates},
            "errors": dict(zip(PARAMETERS, fit.errors.tolist(), strict=True)),
            "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates},
            "fixed": self._fixed,
            "quality": fit.quality,
            "at_limit": fit.at_limit,
            "reliable": self.reliable,
            "window": list(self.window),
            "sizes": self.sizes,
            "correction": fit.correction,
            "doubts": fit.doubts,
            "warnings": fit.notes,
        }

    def __str__(self) -> str:
        fit = self._fit
        low, high = self.window
        lines = [f"NOT RELIABLE: {'; '.join(fit.doubts)}."] if fit.doubts else []
        for name, estimate in fit.estimates.items():
            is_fixed = name in self._fixed
            text = f"{estimate.value:.10g} (fixed)" if is_fixed else show_control(estimate)
            lines.append(f"{name:<13} {text}")
        lines += [
            f"{'quality':<13} {fit.quality:.3g} (near 1 is a collapse within noise)",
            f"It keeps {fit.kept.sum()} of {len(fit.kept)} points: the sizes "
            f"{listed(f'{size:g}' for size in self.sizes)}, in the scaled window {low:.3g} to "
            f"{high:.3g}.",
        ]
        if fit.correction:
            lines.append(
                f"A correction to scaling is fitted, of about {100 * fit.correction:.2g}% at the "
                "smallest of them."
            )
        lines += [f"warning: {note}" for note in fit.notes]
        if self.reliable:
            lines.append(
                "Brackets are 95% intervals, with corrections and the choice of points allowed for."
            )
        return "\n".join(lines)


def fit(
    loaded: Loaded, held: Sequence[float | None], window: Window | None, all_sizes: bool
) -> Collapse:
    """Fit a collapse. For each of `PARAMETERS`, `held` has a fixed value, or None to fit it."""
    points, labels, notes = loaded
    fixed = {name: value for name, value in zip(PARAMETERS, held, strict=True) if value is not None}
    best = search.collapse(points, fixed, window, all_sizes)
    best = replace(best, notes=[*notes, *best.notes])
    return Collapse(
        **best.estimates,
        reliable=best.reliable,
        window=best.window,
        sizes=best.sizes,
        _fit=best,
        _points=points,
        _labels=labels,
        _fixed=list(fixed),
    )
