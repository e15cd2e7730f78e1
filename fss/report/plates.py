"""The choice of a grid's figures and their captions, for the report and for notebooks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from fss.data.training_record import TrainingRecord
from fss.report import threshold_words
from fss.report.figures import chain, collapse, hysteresis, threshold, training
from fss.report.figures import curves as curve_figures
from fss.report.figures.canvas import Colours
from fss.verdict.analysis import Analysis

_BARS = "Bars are one standard error."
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


def of_curves(records: list[TrainingRecord]) -> Plate | None:
    """Return the plate of these grids' training curves, or None if none of them has any."""
    if not (with_curves := [record for record in records if len(record.curves)]):
        return None
    caption = (
        "Accuracy and loss during training. A line is the median over seeds, and its band holds "
        "the middle 80% of them."
    )
    curves = training.curves_of(with_curves)
    shown = training.few_enough(curves, with_curves[0].axes.size)
    if len(shown) < len(curves):
        caption += (
            f" It shows {len(shown)} of the {len(curves)} conditions: those of the smallest and "
            "the largest size."
        )
    return Plate(partial(curve_figures.draw, shown), caption)


def _of_threshold(analysis: Analysis, colours: Colours) -> dict[str, Plate]:
    if not (analysis.measured and analysis.measured.surface.rises):
        return {}
    verdict = analysis.measured.threshold
    caption = {
        "outcomes": "The share of yeses",
        "accuracy": "The mean accuracy, from its plateau up to 1",
        "values": "The mean, from its least to its greatest",
    }[verdict.width_of] + ", with the fitted rises."
    if verdict.sizes:
        when = threshold_words.at_step(analysis.grid, verdict.step)
        if len({size.step for size in verdict.by_size}) > 1:
            caption += " Each size is at its own last step."
        caption = f"(a) {caption} (b) Their midpoints and (c) their widths{when}."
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
    record = analysis.grid.training
    if record is None:
        return {}
    if curves := of_curves([record]):
        plates["training-curves"] = curves
    if record.has_usual_axes and record.column("fourier") is not None:
        in_time = " and, in colour, during it" if len(record.curves) else ""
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
