"""Figures of the chain: order parameter, Binder curves, susceptibility, order, robustness."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.data.columns import Columns
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours
from fss.stats.curves import Curve, grid_step
from fss.stats.resampled import Resampled, stack
from fss.stats.scaling import Points
from fss.verdict.analysis import Analysis, Chain


def order_parameter(analysis: Analysis, colours: Colours) -> Figure:
    curves, labels = analysis.every_curve, analysis.grid.labels
    figure, (whole, zoom) = canvas.panels(f"{analysis.grid.title}: order parameter", 2)
    largest, crossing = curves[-1], analysis.verdict.paper.f_c
    centre = crossing.value if crossing else largest.controls[largest.variance.argmax().value]
    reach = 2.5 * grid_step(curves) if len(largest.controls) > 1 else np.inf
    reach = max(reach, np.ptp(largest.controls) / 8)
    for curve in curves:
        canvas.bars(whole, curve.controls, curve.mean, colours[curve.size])
        if (near := np.abs(curve.controls - centre) <= reach).any():
            canvas.bars(zoom, curve.controls[near], curve.mean[near], colours[curve.size])
    canvas.label(whole, labels.control, f"mean {labels.value}", "Whole grid")
    canvas.label(
        zoom,
        labels.control,
        f"mean {labels.value}",
        "Near the crossing" if crossing else "Near the peak",
    )
    _mark_critical(zoom, analysis.main)
    canvas.legend(figure, labels.size, {curve.size: colours[curve.size] for curve in curves})
    return figure


def binder(analysis: Analysis, colours: Colours) -> Figure:
    chain, labels = analysis.main, analysis.grid.labels
    figure, (raw, drift, shifted) = _panels(analysis, "Binder crossings", 3, colours)
    _curves(raw, chain, Curve.binder, colours)
    _mark_critical(raw, chain)
    canvas.label(raw, labels.control, "U₄", "The paper's U₄; the band is f_c")
    _crossings(drift, chain, labels)
    if chain.significant is None:
        shifted.remove()
        return figure
    origin = chain.significant.origin
    _curves(shifted, chain, lambda curve: curve.binder(origin), colours)
    for place in chain.significant.places:
        shifted.axvline(place.value, ymax=0.08, color=ACCENTS[1])
    title = f"Shift-free; {len(chain.significant.places)} significant crossings"
    canvas.label(shifted, labels.control, f"U₄ about {origin:.3g}", title)
    return figure


def susceptibility(analysis: Analysis, colours: Colours) -> Figure:
    chain, labels, evidence = analysis.main, analysis.grid.labels, analysis.main.evidence
    assert evidence is not None
    study = chain.study
    figure, (curves, peaks) = _panels(analysis, "susceptibility", 2, colours)
    _curves(curves, chain, lambda curve: curve.susceptibility(study.dimension), colours)
    canvas.label(curves, labels.control, "χ")
    canvas.size_bars(peaks, study.sizes, evidence.peaks, [colours[size] for size in study.sizes])
    x = np.geomspace(*study.sizes[[0, -1]])
    power = f"power law, γ/ν = {evidence.power.parameter.value:.2f}"
    peaks.plot(x, evidence.power.predict(x), color="black", label=power)
    peaks.plot(x, evidence.saturating.predict(x), "--", color=ACCENTS[1], label="saturating")
    peaks.set_ylim(bottom=0)
    canvas.panel_legend(peaks)
    canvas.size_axis(peaks, study.sizes)
    canvas.label(peaks, labels.size, "peak of χ", f"ΔAIC = {evidence.delta_aic.value:.1f}")
    return figure


def order(analyses: list[Analysis], colours: Colours) -> Figure:
    """A row per grid: its Binder minima, and the samples at its two largest sizes."""
    figure, axes = canvas.panels("Order of the transition", 3 * len(analyses))
    for row, analysis in enumerate(analyses):
        labels = analysis.grid.labels
        _minima(axes[3 * row], analysis.main, labels, colours, analysis.grid.title)
        for panel, details in zip(axes[3 * row + 1 :], analysis.order[-2:], strict=False):
            bins = min(40, 2 * int(len(details.values) ** 0.5))
            panel.hist(details.values, bins, color=colours[details.size])
            place = f"{labels.size} = {details.size:g}, {labels.control} = {details.control:g}"
            title = f"{place}; dip test {details.dip.p_value:.2g}"
            canvas.label(panel, labels.value, "seeds", title)
    sizes = sorted({size for analysis in analyses for size in analysis.main.study.sizes})
    canvas.legend(figure, analyses[0].grid.labels.size, {size: colours[size] for size in sizes})
    return figure


def screening(analysis: Analysis, colours: Colours) -> Figure:
    chains = {analysis.grid.labels.value: analysis.main} | analysis.screened
    figure, axes = _panels(analysis, "screening of observables", len(chains), colours, columns=4)
    for panel, (name, chain) in zip(axes, chains.items(), strict=True):
        _curves(panel, chain, lambda curve: curve.mean, colours)
        canvas.label(panel, "f", name.replace("_", " "))
    return figure


def cutoffs(analysis: Analysis, colours: Colours) -> Figure:
    chains = {name: chain for name, chain in analysis.cutoffs.items() if chain.evidence}
    figure, axes = _panels(analysis, "the cutoff k", 2 * len(chains), colours, columns=len(chains))
    for top, bottom, (name, chain) in zip(axes, axes[len(chains) :], chains.items(), strict=False):
        title = f"k = {name.removeprefix('htc_k')}"
        _curves(top, chain, Curve.binder, colours)
        _mark_critical(top, chain)
        canvas.label(top, "f", "U₄", title)
        _minima(bottom, chain, analysis.grid.labels, colours, title)
    return figure


def time_and_grokking(analysis: Analysis, colours: Colours) -> Figure:
    study, grokking = analysis.main.study, analysis.grokking
    assert grokking is not None
    figure, (shares, places) = _panels(analysis, "grokking and training time", 2, colours)
    for curve in grokking.shares:
        canvas.bars(shares, curve.controls, curve.mean, colours[curve.size])
    canvas.label(shares, "f", "share of seeds that grok")
    lines = {f"{analysis.grid.labels.value} midpoint": analysis.main.midpoints}
    for cut, chain in reversed(analysis.cuts.items()):
        if np.array_equal(chain.study.sizes, study.sizes):
            lines[f"at a {cut.name} of the steps"] = chain.midpoints
    lines["half the seeds grok"] = grokking.boundaries
    for colour, (name, line) in zip(ACCENTS, lines.items(), strict=False):
        canvas.bars(places, study.sizes, stack(line).filled(), colour)
        places.plot([], [], color=colour, label=name)
    canvas.panel_legend(places, fontsize=7, columns=2)
    canvas.size_axis(places, study.sizes)
    canvas.label(places, "p", "boundary in f")
    return figure


def collapse(
    title: str,
    points: Points,
    parameters: np.ndarray,
    labels: Columns,
    colours: Colours,
    window: tuple[float, float] | None = None,
) -> Figure:
    f_c, inv_nu, beta_over_nu = parameters
    figure, (before, after) = canvas.panels(title, 2)
    x, y, error = points.scaled(parameters)
    low, high = window or (-np.inf, np.inf)
    inside = (x >= low) & (x <= high)
    for size in np.unique(points.size):
        own, style = points.size == size, {"color": colours[size], "markersize": 3}
        before.errorbar(points.control[own], points.mean[own], points.error[own], fmt="o-", **style)
        after.errorbar(x[own & inside], y[own & inside], error[own & inside], fmt="o", **style)
    canvas.label(before, labels.control, f"mean {labels.value}", "As measured")
    canvas.label(
        after,
        f"({labels.control} − {f_c:.5g}) × {labels.size}^{inv_nu:.3g}",
        f"mean {labels.value} × {labels.size}^{beta_over_nu:.3g}",
        "Rescaled",
    )
    canvas.legend(figure, labels.size, {size: colours[size] for size in np.unique(points.size)})
    return figure


def _panels(
    analysis: Analysis, subject: str, count: int, colours: Colours, columns: int = 3
) -> tuple[Figure, list[Axes]]:
    figure, axes = canvas.panels(f"{analysis.grid.title}: {subject}", count, columns)
    sizes = analysis.main.study.sizes
    canvas.legend(figure, analysis.grid.labels.size, {size: colours[size] for size in sizes})
    return figure, axes


def _curves(axes: Axes, chain: Chain, of: Callable[[Curve], Resampled], colours: Colours) -> None:
    for curve in chain.study.curves:
        canvas.bars(axes, curve.controls, of(curve), colours[curve.size])


def _mark_critical(axes: Axes, chain: Chain) -> None:
    if f_c := chain.verdict.paper.f_c:
        limits = axes.get_xlim()
        axes.axvspan(f_c.low, f_c.high, color="0.9", zorder=0)
        axes.axvline(f_c.value, color="0.4", linewidth=0.8, linestyle=":")
        axes.set_xlim(limits)


def _crossings(axes: Axes, chain: Chain, labels: Columns) -> None:
    assert chain.evidence is not None
    found = chain.evidence.crossings
    kept = np.isfinite(found.branch.value)
    places = found.branch[kept]
    axes.errorbar(
        found.inverse_sizes[kept],
        places.value,
        np.nanstd(places.rows, axis=0),
        fmt="o",
        color="0.3",
        markersize=3,
        elinewidth=0.5,
    )
    axes.locator_params(axis="x", nbins=4)
    canvas.label(
        axes,
        f"1 / mean {labels.size} of the pair",
        f"crossing in {labels.control}",
        "Dominant branch",
    )


def _minima(axes: Axes, chain: Chain, labels: Columns, colours: Colours, title: str) -> None:
    evidence, sizes = chain.evidence, chain.study.sizes
    assert evidence is not None
    canvas.size_bars(axes, 1 / sizes, evidence.minima, [colours[size] for size in sizes])
    x, (slope, limit) = np.array([0, 1 / sizes.min()]), evidence.minima_line
    axes.plot(x, limit.value + slope.value * x, "--", color="0.3")
    canvas.bars(axes, x[:1], stack([limit]), ACCENTS[1])
    axes.axhline(0, color="0.7", linewidth=0.6)
    axes.locator_params(axis="x", nbins=4)
    canvas.label(axes, f"1 / {labels.size}", "minimum of U₄", title)
