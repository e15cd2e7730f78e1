"""The rise of trained networks' held-out accuracy, in the form that a posterior takes."""

from dataclasses import dataclass

import pandas as pd

from fss.data.grids import Grid
from fss.stats.posterior import Tally
from fss.verdict import accuracy_rise
from fss.verdict.validity import Fitting

_MOST_PER_CELL = 300
"""No cell counts as more outcomes than this, since no real curve is exactly logistic."""


@dataclass(frozen=True)
class Accuracy:
    """Each seed's accuracy as a share of the way from its plateau to 1, and what each size shows.

    Attributes:
        plateau: For each row, the accuracy of a network that has only memorised.
        rise: Each row's share, or NaN if the network did not fit.
        dispersions: For each size, the variance between seeds, as a share of that which yeses and
            noes with the same mean would have. It is small where all seeds follow one smooth curve.
        tallies: For each size, yeses and noes that tell as much about the mean as its seeds do.
    """

    plateau: pd.Series
    rise: pd.Series
    dispersions: dict[float, float]
    tallies: dict[float, Tally]

    @classmethod
    def of(cls, grid: Grid) -> "Accuracy | None":
        """Return None unless the samples are trained networks whose accuracy is known."""
        if (record := grid.training) is None:
            return None
        if (accuracy := accuracy_rise.known(record, Fitting.of(grid, record).cells)) is None:
            return None
        plateau = accuracy_rise.plateau_of(grid, record, accuracy)
        rise, dispersions, tallies = (accuracy - plateau) / (1 - plateau), {}, {}
        cells = rise.groupby(grid.cells).agg(["mean", "var", "count"]).query("count > 0")
        for size, own in cells.fillna(0).reset_index().groupby("size"):
            controls, means, variances, counts = own.drop(columns="size").to_numpy(float).T
            level = means.clip(0.02, 0.98)
            binomial = (level * (1 - level)) @ (counts - 1)
            dispersion = min(1, variances @ (counts - 1) / binomial) if binomial else 1
            counts = 1 / (dispersion / counts + 1 / _MOST_PER_CELL)
            dispersions[size] = dispersion
            tallies[size] = Tally(controls, means.clip(0, 1) * counts, counts)
        return cls(plateau, rise, dispersions, tallies)
