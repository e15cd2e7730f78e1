"""Where further seeds narrow the interval of the width's power most, for their price.

That power is the slope of ln(width) against ln(size). Seeds add Fisher information to a size's
rise, and so lower the variance of its ln(width). That lowers the slope's variance in proportion to
the size's leverage. Seeds are handed out greedily, wherever they lower it most for their price.
"""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.advice import search
from fss.advice.scope import Cell, Design
from fss.advice.situation import FEW, DesignBuilder, Situation
from fss.stats import rises
from fss.stats.rises import Rise

_HEIGHTS = np.array([0.08, 0.27, 0.5, 0.73, 0.92])
"""The heights of a rise at which seeds may go. A logistic curve's width is best measured at the
first and the last (Abdelbasit and Plackett, J. Am. Stat. Assoc. 78, 90, 1983)."""
_FOR_THE_HALVES = 0.05
"""Each size gets this share of the mean leverage too, so that each half's slope is measured."""
_BATCH_SHARE = 1 / 8
"""Seeds are placed a few at a time: this share of what their size has."""
_LEAST_DISPERSION = 0.02
_LEAST_VARIANCE = 2 * rises.QUARTILE_ERROR**2
"""The variance of ln(width) that seeds do not remove: the choice among shapes, and their error."""
_SEEDS_TO_FIND = 24
"""About this many seeds are spent on finding a new size's rise."""


@dataclass(frozen=True)
class Prospect:
    """One size: how well its rise is known, and the cells in which it could get more seeds."""

    size: float
    precision: np.ndarray
    """The inverse of `Rise.covariance`."""
    dispersion: float
    controls: list[float]
    """The cells' controls. Each of the arrays below has an item for each cell."""
    heights: np.ndarray
    information: np.ndarray
    """As `Rise.information` gives it."""
    seeds: np.ndarray
    most_seeds: np.ndarray
    price_to_start: np.ndarray
    """What it costs to add to a cell at all, apart from the price of each seed."""
    price_of_a_seed: np.ndarray

    def added_precisions(self, seeds: np.ndarray) -> np.ndarray:
        """Return what each cell would add to the precision, if it had these seeds."""
        before = rises.effective_counts(self.seeds, self.dispersion, self.heights)
        after = rises.effective_counts(seeds, self.dispersion, self.heights)
        return (after - before)[:, None, None] * self.information

    def variance(self, seeds: np.ndarray) -> float:
        """Return the variance of ln(width) that these seeds would leave."""
        precision = self.precision + self.added_precisions(seeds).sum(axis=0)
        return float(np.linalg.inv(precision)[1, 1])


class _Offer(NamedTuple):
    """A batch of seeds for one cell of a prospect."""

    cell: int
    seeds: int
    price: float
    worth: float
    """The fall in the variance of ln(width), over the price. It is 0 if nothing can be added."""


def prospects_of(situation: Situation) -> list[Prospect]:
    """List the sizes whose width is measured."""
    resolved = {size: rise for size, rise in situation.rises.items() if rise.is_resolved}
    return [_prospect(situation, size, rise) for size, rise in resolved.items()]


def _prospect(situation: Situation, size: float, rise: Rise) -> Prospect:
    scope = situation.scope
    builder = DesignBuilder(situation.design, scope)
    controls = search.controls_at(builder, size, rise, _HEIGHTS)
    positions = rise.axis.position(np.array(controls))
    steps = builder.steps_at(size)
    cells = [(size, control) for control in controls]
    # A price is taken to be linear in the seeds, through its values for these two numbers.
    price_of_few = np.array([_price(situation, cell, steps, FEW) for cell in cells])
    price_of_double = np.array([_price(situation, cell, steps, 2 * FEW) for cell in cells])
    return Prospect(
        size=size,
        precision=np.linalg.inv(rise.covariance),
        dispersion=max(_LEAST_DISPERSION, rise.cells.dispersion),
        controls=controls,
        heights=rise.predict(positions),
        information=rise.information(positions),
        seeds=np.array([builder.seeds_at(*cell) for cell in cells]),
        most_seeds=np.array([scope.most_seeds(cell, steps) for cell in cells]),
        price_to_start=(2 * price_of_few - price_of_double).clip(min=0),
        price_of_a_seed=(price_of_double - price_of_few) / FEW,
    )


def imagine(situation: Situation, prospects: list[Prospect], size: float) -> tuple[Prospect, float]:
    """Return a size's prospect if its rise is like the nearest one's, and the price to find it."""
    scope = situation.scope
    nearest = min(prospects, key=lambda prospect: abs(np.log(prospect.size / size)))
    control = float(np.clip(np.median(nearest.controls), *scope.limits(size)))
    cell = (size, scope.nearest(size, control))
    steps = DesignBuilder(situation.design, scope).steps_at(size)
    price = scope.price(Design(), Design({cell: _SEEDS_TO_FIND}, {size: steps}))
    prospect = dataclasses.replace(
        nearest,
        size=size,
        precision=FEW * nearest.information.sum(axis=0) + 1e-9 * np.eye(2),
        seeds=np.full_like(nearest.seeds, FEW),
        most_seeds=np.full_like(nearest.seeds, scope.most_seeds(cell, steps)),
        price_of_a_seed=np.full(len(nearest.seeds), price / _SEEDS_TO_FIND),
    )
    return prospect, price


def allocate(prospects: list[Prospect], budget: float, fewest: int) -> list[np.ndarray]:
    """Return the seeds of each prospect's cells, once the budget is spent greedily.

    A cell gains at least `fewest` seeds, or none.
    """
    leverages = _leverages(prospects)
    importances = leverages + _FOR_THE_HALVES * leverages.mean()
    allocation = [prospect.seeds.copy() for prospect in prospects]
    while True:
        offers = [
            _best_offer(prospect, seeds, budget, max(FEW, fewest))
            for prospect, seeds in zip(prospects, allocation, strict=True)
        ]
        worths = importances * [offer.worth for offer in offers]
        winner = worths.argmax()
        if worths[winner] <= 0:
            return allocation
        offer = offers[winner]
        allocation[winner][offer.cell] += offer.seeds
        budget -= offer.price


def slope_variance(prospects: list[Prospect], allocation: list[np.ndarray]) -> float:
    """Return the variance of the width's power, with each size weighted by its precision."""
    pairs = zip(prospects, allocation, strict=True)
    variances = np.array([prospect.variance(seeds) for prospect, seeds in pairs])
    weights = 1 / (_LEAST_VARIANCE + variances)
    log_sizes = np.log([prospect.size for prospect in prospects])
    deviations = log_sizes - np.average(log_sizes, weights=weights)
    return float(1 / (weights @ deviations**2))


def _leverages(prospects: list[Prospect]) -> np.ndarray:
    log_sizes = np.log([prospect.size for prospect in prospects])
    return (log_sizes - log_sizes.mean()) ** 2


def _best_offer(prospect: Prospect, seeds: np.ndarray, budget: float, fewest: int) -> _Offer:
    """Return the best batch that the budget can buy, for a prospect whose cells have `seeds`."""
    batch = max(fewest, int(_BATCH_SHARE * seeds.sum()))
    room = (prospect.most_seeds - seeds).clip(min=0)
    batches = np.minimum(batch, room)
    is_untouched = seeds == prospect.seeds
    prices = prospect.price_to_start * is_untouched + prospect.price_of_a_seed * batches

    # For each cell, the precision if that cell alone got its batch.
    without_batch = prospect.added_precisions(seeds)
    with_batch = prospect.added_precisions(seeds + batches)
    precisions = prospect.precision + without_batch.sum(axis=0) + with_batch - without_batch
    gains = prospect.variance(seeds) - np.linalg.inv(precisions)[:, 1, 1]

    is_possible = (batches > 0) & (prices <= budget)
    worths = np.where(is_possible, gains / prices.clip(min=1e-300), 0)
    cell = int(worths.argmax())
    return _Offer(cell, int(batches[cell]), float(prices[cell]), float(worths[cell]))


def _price(situation: Situation, cell: Cell, steps: int, more_seeds: int) -> float:
    size, _ = cell
    had = situation.design.seeds.get(cell, 0)
    before = Design({cell: had}, {size: steps})
    after = Design({cell: had + more_seeds}, {size: steps})
    return situation.scope.price(before, after)
