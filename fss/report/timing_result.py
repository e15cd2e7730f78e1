"""The report's result on the time to generalise, for the grids of one sweep or one table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fss.data.bands import Curve
from fss.data.grids import Grid
from fss.report import plates, timing_words
from fss.report.figures import curves as curve_figures
from fss.report.formats import Table
from fss.report.plates import Picture
from fss.verdict import timing
from fss.verdict.analysis import Analysis
from fss.verdict.timing import Contrasts
from observables.experiment.axes import Axes


@dataclass(frozen=True)
class TimingResult:
    source: str
    answer: list[str]
    """The comparisons of variants, which stand at the top of the report."""
    sentences: list[str]
    figure: Picture
    cells: Table
    changes: Table | None


def make(
    analyses: list[Analysis], contrasts: Contrasts, stem: str, are_told: set[Analysis]
) -> TimingResult:
    """Gather the result of grids that all have a timing.

    `are_told` are the grids whose medians another result gives already.
    """
    first = analyses[0].grid
    assert first.passages is not None
    noun = "seed" if first.training else "run"
    labels = grid_labels([analysis.grid for analysis in analyses])
    timings = {
        label: analysis.verdict.timing
        for label, analysis in zip(labels, analyses, strict=True)
        if analysis.verdict.timing
    }
    sentences = []
    if not are_told.issuperset(analyses):
        is_counted = first.training is not None and len(timings) == 1  # Its verdict begins so.
        sentences += timing_words.medians(timings, noun, first.passages.clock, is_counted)
    sentences += timing_words.powers(timings, contrasts)
    sentences += timing_words.collapses(timings, noun)
    curves = [curve for analysis in analyses for curve in _shares(analysis.grid)]
    changes = timing_words.of_changes(f"{stem}-time-changes", timings, contrasts)
    return TimingResult(
        source=first.source,
        answer=timing_words.ratios(contrasts),
        sentences=sentences,
        figure=Picture(f"{stem}-generalised", plates.of_shares(curves, noun)),
        cells=timing_words.of_cells(f"{stem}-times", analyses, timings),
        changes=changes if changes.rows else None,
    )


def grid_labels(grids: list[Grid]) -> list[str]:
    """Return what tells each of one source's grids from the others."""
    words_by_grid = [
        [*grid.name.removeprefix(grid.source).split("/"), grid.operation] for grid in grids
    ]
    shared = set.intersection(*map(set, words_by_grid))
    return [
        " ".join(word for word in words if word and word not in shared) or grids[0].source
        for words in words_by_grid
    ]


def _shares(grid: Grid) -> list[Curve]:
    """Return each cell's share of runs that have generalised, as a curve that starts at 0."""
    assert grid.passages is not None
    axes = grid.training.axes if grid.training else Axes(grid.labels.size, grid.labels.control)
    curves = []
    for (size, control), waits in timing.waits_by_cell(grid).items():
        times, shares = waits.curve
        table = {
            "step": [0, *times],
            curve_figures.SHARE: [0, *shares],
            curve_figures.CENSORED: [False, *np.isin(times, waits.ends[np.isnan(waits.times)])],
        }
        place = grid.point | axes.by_name(size, control)
        curves.append(Curve(place, pd.DataFrame(table), axes=axes, clock=grid.passages.clock))
    return curves
