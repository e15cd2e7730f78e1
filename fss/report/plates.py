"""The choice of a grid's figures and their captions, for the report and for notebooks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from fss.data.bands import Curve
from fss.data.grids import Grid
from fss.report import threshold_words
from fss.report.figures import chain, collapse, hysteresis, threshold, training
from fss.report.figures import curves as curve_figures
from fss.report.figures.canvas import Colours
from fss.verdict.analysis import Analysis

_BARS = "Bars are one standard error."
_FEW_CURVES = 14
_FEW_SHARES = 100
_BAND = "The dotted line is the Binder crossing f_c, and the grey band its 95% interval."


@dataclass(frozen=True)
class Plate:
    """A figure that is not drawn yet, with its caption."""

    draw: Callable[[], Figure]
    caption: str


@dataclass(frozen=True)
class Picture:
    """A plate, with the name of its files."""

    name: str
    plate: Plate

    @property
    def file(self) -> str:
        return f"{self.name}.png"


def of_grid(analysis: Analysis, colours: Colours) -> dict[str, Plate]:
    """Return the plates that this grid has the data for, by kind."""
    if not analysis.grid.has_values:
        return {}
    value = analysis.grid.labels.value
    zoom = "(a) over the whole grid, and (b) where the largest size's samples vary most"
    draw = partial(chain.order_parameter, analysis, colours)
    plates = {"order-parameter": Plate(draw, f"The mean of {value}, {zoom}. {_BARS}")}
    plates |= _of_threshold(analysis, colours) | _of_training(analysis, colours)
    if analysis.verdict.hysteresis and analysis.verdict.hysteresis.by_size:
        plates["hysteresis"] = Plate(
            partial(hysteresis.loops, analysis, colours),
            "The loop of each size: the mean from both starts at the last time, with the bracket "
            "in grey. The last two panels give the bracket against size, and its gap against time. "
            f"{_BARS}",
        )
    if analysis.main.statistics:
        plates |= _of_chain(analysis, colours)
    return plates


def of_order(analyses: list[Analysis], colours: Colours) -> Plate:
    """Return the plate of these grids' Binder minima and distributions."""
    caption = (
        "On the left, each size's least U₄, with one standard error; the dashed line leads to "
        "infinite size. Beside it, the samples where the two largest sizes come nearest to "
        "splitting into two groups."
    )
    return Plate(partial(chain.order, analyses, colours), caption)


def of_curves(grids: Sequence[Grid]) -> Plate | None:
    """Return the plate of these grids' training curves, or None if none of them has any."""
    records = [grid.training for grid in grids if grid.training and len(grid.training.curves)]
    curves = training.curves_of(records) if records else []
    curves += [curve for grid in grids for curve in grid.curves]
    if not curves:
        return None
    shown, remark = _few_enough(curves, _FEW_CURVES)
    what = "Accuracy and loss" if records else "The logs"
    caption = (
        f"{what} during training. A line is the median over seeds, and its band holds the middle "
        f"80% of them.{remark}"
    )
    return Plate(partial(curve_figures.draw, shown, curve_figures.observables_in(shown)), caption)


def of_shares(curves: list[Curve], noun: str) -> Plate:
    """Return the plate of the shares of runs that have generalised."""
    shown, remark = _few_enough(curves, _FEW_SHARES)
    times = [time for curve in shown for time in curve.table["step"] if time > 0]
    is_log = bool(times) and max(times) > 30 * min(times)
    caption = f"The share of {noun}s that have generalised. Ticks mark censored ones.{remark}"
    return Plate(partial(curve_figures.draw, shown, [curve_figures.SHARE], is_log), caption)


def _few_enough(curves: list[Curve], most: int) -> tuple[list[Curve], str]:
    """Of too many curves, keep those of the two extreme sizes, with a sentence that says so."""
    sizes = [curve.coordinates.get(curve.axes.size, 0) for curve in curves]
    extremes = (min(sizes), max(sizes))
    shown = [curve for curve, size in zip(curves, sizes, strict=True) if size in extremes]
    if len(curves) <= most or len(shown) == len(curves):
        return curves, ""
    return shown, (
        f" It shows {len(shown)} of the {len(curves)} conditions: those of the smallest and the "
        "largest size."
    )


def _of_threshold(analysis: Analysis, colours: Colours) -> dict[str, Plate]:
    if not (analysis.measured and analysis.measured.surface.rises):
        return {}
    verdict = analysis.measured.threshold
    caption = {
        "outcomes": "The share of yeses",
        "accuracy": "The mean accuracy, from its plateau up to 1",
        "values": "The mean, from its least to its greatest",
    }[verdict.width_of] + ", with the fitted rises. Distant cells are cropped."
    if verdict.sizes:
        when = threshold_words.at_step(analysis.grid, verdict.step)
        if len({size.step for size in verdict.by_size}) > 1:
            caption += " Each size is at its own last step."
        caption = f"(a) {caption} (b) Their midpoints and (c) their widths{when}."
    left_out = threshold_words.off_the_axis(analysis.grid, analysis.measured.surface.axis)
    caption = " ".join([caption, *left_out])
    plates = {
        "threshold": Plate(partial(threshold.threshold, analysis, colours), f"{caption} {_BARS}")
    }
    if "generalise_step" in analysis.times:
        caption = (
            "The median step at which a seed first passes the mark of held-out accuracy, with its "
            "quartiles. An open triangle marks the end of training where most never get there."
        )
        if threshold.has_midpoints_in_time(analysis.measured.surface):
            caption = f"(a) {caption} (b) The midpoint at each doubling. {_BARS}"
        plates["time"] = Plate(partial(threshold.training_time, analysis, colours), caption)
    return plates


def _of_training(analysis: Analysis, colours: Colours) -> dict[str, Plate]:
    plates: dict[str, Plate] = {}
    if curves := of_curves([analysis.grid]):
        plates["training-curves"] = curves
    record = analysis.grid.training
    if record and record.has_usual_axes and record.column("fourier") is not None:
        in_time = " and, in colour, during it at the largest size" if len(record.curves) else ""
        plates["fourier"] = Plate(
            partial(training.fourier, record, colours),
            "The share of the token embedding's power that lies in its strongest frequencies, at "
            f"the end of training{in_time}. {_BARS}",
        )
    return plates


def _of_chain(analysis: Analysis, colours: Colours) -> dict[str, Plate]:
    def plate(draw: Callable[[Analysis, Colours], Figure], caption: str) -> Plate:
        return Plate(partial(draw, analysis, colours), f"{caption} {_BARS}")

    phases = analysis.main.workings.phases
    audited = f" (c) The audit's ratio, with m measured from {phases.origin:.3g}." if phases else ""
    plates = {
        "binder": plate(
            chain.binder,
            f"(a) The paper's Binder cumulant. {_BAND} (b) Where pairs of sizes cross.{audited}",
        ),
        "susceptibility": plate(
            chain.susceptibility, "(a) The susceptibility. (b) Its peak, with the paper's two fits."
        ),
    }
    if analysis.cutoffs:
        plates["cutoffs"] = plate(
            chain.cutoffs,
            f"The Binder cumulant for each cutoff and, below, its minimum. {_BAND} The dashed line "
            "leads to infinite size.",
        )
    if analysis.screened:
        plates["screening"] = plate(chain.screening, "The mean of each observable.")
    exponents = analysis.exponents
    if exponents and exponents.collapse:
        labels = analysis.grid.labels
        if exponents.collapse.reliable:
            draw = partial(collapse.collapse, exponents.points, exponents.collapse, labels, colours)
            caption = "The means (a) as measured, and (b) rescaled to fall on one curve."
        else:
            draw = partial(collapse.measured, exponents.points, labels, colours)
            caption = "The means as measured. No rescaling reliably puts them on one curve."
        plates["collapse"] = Plate(draw, f"{caption} {_BARS}")
    return plates
