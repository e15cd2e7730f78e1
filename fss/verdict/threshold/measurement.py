"""Measuring a grid's threshold, from its histories to its slopes and gaps."""

from dataclasses import dataclass

from fss.data.grids import Grid
from fss.verdict.threshold import gaps, slopes, surface
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Threshold
from fss.verdict.threshold.surface import Surface


@dataclass(frozen=True)
class Measurement:
    """The fitted surfaces of one grid, and what is read off them."""

    surface: Surface
    of_outcomes: Surface
    """That of whether each seed generalises. It is `surface`, unless that is an accuracy's."""
    threshold: Threshold
    hysteresis: Hysteresis | None


def measure(grid: Grid, resamples: int, correlation_time: float = 1) -> Measurement | None:
    """Return the measurement, or None if the grid's values can have no threshold."""
    histories = grid.histories
    if histories is None:
        return None
    fitted, of_outcomes = surface.measure(histories, resamples, correlation_time)
    return Measurement(
        surface=fitted,
        of_outcomes=of_outcomes or fitted,
        threshold=slopes.measure(histories, fitted, of_outcomes, grid.sizes),
        hysteresis=gaps.measure(histories, fitted) if histories.starts else None,
    )
