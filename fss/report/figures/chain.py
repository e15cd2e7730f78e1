"""Figures of the chain: order parameter, Binder curves, susceptibility, order, robustness."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.data.columns import Columns
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours, symbol
from fss.stats.curves import Curve, grid_step
from fss.stats.resampled import Resampled, stack
from fss.verdict.analysis import Analysis
from fss.verdict.chains import Chains

_U4 = "$U_4$"
_FEWEST_FOR_HISTOGRAM = 20


def order_parameter(analysis: Analysis, colours: Colours) -> Figure:
    """Plot each size's mean against the control, in full and around the variance's peak."""
    curves = analysis.main.study.every_curve
    labels = analysis.grid.labels
    figure, (whole, zoom) = canvas.panels(2)
    largest = curves[-1]
    centre = largest.controls[largest.variance.argmax().value]
    reach = 2.5 * grid_step(curves) if len(largest.controls) > 1 else np.inf
    reach = max(reach, np.ptp(largest.controls) / 8)
    for curve in curves:
        canvas.bars(whole, curve.controls, curve.mean, colours[curve.size])
        if (near := np.abs(curve.controls - centre) <= reach).any():
            canvas.bars(zoom, curve.controls[near], curve.mean[near], colours[curve.size])
    for panel in (whole, zoom):
        canvas.label(panel, symbol(labels.control), f"mean {symbol(labels.value)}")
    canvas.legend(figure, labels.size, {curve.size: colours[curve.size] for curve in curves})
    return figure


def binder(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the Binder curves, their crossings, and the audit's moment ratios if it has any."""
    chain = analysis.main
    labels = analysis.grid.labels
    figure, (raw, drift, *audited) = _panels(analysis, 3 if chain.workings.phases else 2, colours)
    _curves(raw, chain, Curve.binder, colours)
    _mark_critical(raw, chain)
    canvas.label(raw, symbol(labels.control), _U4)
    _crossings(drift, chain, labels)
    for panel in audited:
        for curve, ratio in zip(chain.audited.curves, chain.ratios, strict=True):
            canvas.bars(panel, curve.controls, ratio, colours[curve.size])
        canvas.label(
            panel, symbol(labels.control), r"$\ln\,(\langle m^2\rangle / \langle m\rangle^2)$"
        )
    return figure


def susceptibility(analysis: Analysis, colours: Colours) -> Figure:
    """Plot χ against the control, and its peak against size with the two fitted laws."""
    chain = analysis.main
    labels = analysis.grid.labels
    statistics = chain.statistics
    assert statistics is not None
    study = chain.study
    figure, (curves, peaks) = _panels(analysis, 2, colours)
    _curves(curves, chain, study.susceptibility, colours)
    canvas.label(curves, symbol(labels.control), r"$\chi$")
    canvas.size_bars(peaks, study.sizes, statistics.peaks, [colours[size] for size in study.sizes])
    sizes = np.geomspace(*study.sizes[[0, -1]])
    power = rf"power law, $\gamma/\nu = {statistics.power.parameter.value:.2f}$"
    peaks.plot(sizes, statistics.power.predict(sizes), color="black", label=power)
    peaks.plot(
        sizes, statistics.saturating.predict(sizes), "--", color=ACCENTS[1], label="saturating"
    )
    peaks.set_ylim(bottom=0)
    canvas.panel_legend(peaks)
    canvas.size_axis(peaks, study.sizes)
    canvas.label(peaks, symbol(labels.size), r"peak of $\chi$")
    return figure


def order(analyses: list[Analysis], colours: Colours) -> Figure:
    """Plot a row for each grid: its Binder minima, and the samples at its two largest sizes."""
    figure, axes = canvas.panels(3 * len(analyses))
    for row, analysis in enumerate(analyses):
        labels = analysis.grid.labels
        name = canvas.literal(analysis.grid.title) if len(analyses) > 1 else ""
        _minima(axes[3 * row], analysis.main, labels, colours, name)
        for panel, details in zip(axes[3 * row + 1 :], analysis.order[-2:], strict=False):
            y_label = _distribution(panel, details.values, colours[details.size])
            size = symbol(labels.size)
            control = symbol(labels.control)
            place = f"{size} = {details.size:g}, {control} = {details.control:g}"
            canvas.label(panel, symbol(labels.value), y_label, place)
    sizes = sorted({size for analysis in analyses for size in analysis.main.study.sizes})
    canvas.legend(figure, analyses[0].grid.labels.size, {size: colours[size] for size in sizes})
    return figure


def screening(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the mean of the judged observable and of each screened one, against the control."""
    labels = analysis.grid.labels
    chains = {labels.value: analysis.main} | analysis.screened
    figure, axes = _panels(analysis, len(chains), colours, columns=4)
    for panel, (name, chain) in zip(axes, chains.items(), strict=True):
        _curves(panel, chain, lambda curve: curve.mean, colours)
        canvas.label(panel, symbol(labels.control), symbol(name.replace("_", " ")))
    return figure


def cutoffs(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the Binder curves and their minima for HTC with each number k of head directions."""
    chains = analysis.cutoffs
    labels = analysis.grid.labels
    figure, axes = _panels(analysis, 2 * len(chains), colours, columns=len(chains))
    for top, bottom, (name, chain) in zip(axes, axes[len(chains) :], chains.items(), strict=False):
        note = f"$k = {name.removeprefix('htc_k')}$"
        _curves(top, chain, Curve.binder, colours)
        _mark_critical(top, chain)
        canvas.label(top, symbol(labels.control), _U4, note)
        _minima(bottom, chain, labels, colours, note)
    return figure


def _panels(
    analysis: Analysis, count: int, colours: Colours, columns: int = 3
) -> tuple[Figure, list[Axes]]:
    figure, axes = canvas.panels(count, columns)
    sizes = analysis.main.study.sizes
    canvas.legend(figure, analysis.grid.labels.size, {size: colours[size] for size in sizes})
    return figure, axes


def _curves(
    axes: Axes, chain: Chains, statistic: Callable[[Curve], Resampled], colours: Colours
) -> None:
    for curve in chain.study.curves:
        canvas.bars(axes, curve.controls, statistic(curve), colours[curve.size])


def _distribution(axes: Axes, values: np.ndarray, colour: Any) -> str:
    """Plot a histogram or, of few samples, a point for each. Return the label of the y axis."""
    axes.locator_params(axis="y", integer=True)
    if len(values) >= _FEWEST_FOR_HISTOGRAM:
        axes.hist(values, min(40, 2 * int(len(values) ** 0.5)), color=colour)
        return "samples"
    axes.plot(np.sort(values), np.arange(len(values)) + 1, "o", color=colour)
    return "rank of the sample"


def _mark_critical(axes: Axes, chain: Chains) -> None:
    """Mark the critical point by the paper's rules, if there is one, and shade its interval."""
    if f_c := chain.verdict.paper.f_c:
        limits = axes.get_xlim()
        axes.axvspan(f_c.low, f_c.high, color="0.9", zorder=0)
        axes.axvline(f_c.value, color="0.4", linewidth=0.8, linestyle=":")
        axes.set_xlim(limits)


def _crossings(axes: Axes, chain: Chains, labels: Columns) -> None:
    """Plot where the Binder curves of each pair of sizes cross, against 1 / their mean size."""
    assert chain.statistics is not None
    crossings = chain.statistics.crossings
    kept = np.isfinite(crossings.branch.value)
    places = crossings.branch[kept]
    axes.errorbar(
        crossings.inverse_sizes[kept],
        places.value,
        np.nanstd(places.rows, axis=0),
        fmt="o",
        color="0.3",
        markersize=3,
        elinewidth=0.5,
    )
    axes.locator_params(axis="x", nbins=4)
    if not kept.any():
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "no crossing found", ha="center", transform=axes.transAxes)
    canvas.label(
        axes,
        f"1 / mean {symbol(labels.size)} of the pair",
        f"crossing in {symbol(labels.control)}",
    )


def _minima(axes: Axes, chain: Chains, labels: Columns, colours: Colours, note: str) -> None:
    """Plot each size's Binder minimum against 1 / size, extrapolated to infinite size."""
    statistics = chain.statistics
    sizes = chain.study.sizes
    assert statistics is not None
    canvas.size_bars(axes, 1 / sizes, statistics.minima, [colours[size] for size in sizes])
    slope, limit = statistics.minima_line
    ends = np.array([0, 1 / sizes.min()])
    axes.plot(ends, limit.value + slope.value * ends, "--", color="0.3")
    canvas.bars(axes, ends[:1], stack([limit]), ACCENTS[1])
    axes.axhline(0, color="0.7", linewidth=0.6)
    axes.locator_params(axis="x", nbins=4)
    canvas.label(axes, f"1 / {symbol(labels.size)}", f"minimum of {_U4}", note)
