"""Where further seeds narrow the interval of the width's power most, for their price."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from fss.advice import search
from fss.advice.scope import Design
from fss.advice.situation import FEW, DesignBuilder, Situation
from fss.stats import rises

_HEIGHTS = np.array([0.08, 0.27, 0.5, 0.73, 0.92])
"""The heights of a rise at which seeds may go. A logistic curve's width is best measured at the
first and the last (Abdelbasit and Plackett, J. Am. Stat. Assoc. 78, 90, 1983)."""
_FOR_THE_HALVES = 0.05
"""Each size gets this share of the mean leverage too, so that each half's slope is measured."""
_STEP = 1 / 8
"""Seeds are placed a few at a time: this share of what their size has."""
_LEAST_DISPERSION = 0.02
_FLOOR = 2 * rises.QUARTILE_ERROR**2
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
    heights: np.ndarray
    information: np.ndarray
    """As `Rise.information` gives it."""
    seeds: np.ndarray
    most_seeds: np.ndarray
    price_to_start: np.ndarray
    """What it costs to add to a cell at all, apart from the price of each seed."""
    price_of_a_seed: np.ndarray

    def precisions(self, seeds: np.ndarray) -> np.ndarray:
        """Return what each cell would add to the precision, if it had these seeds."""
        before, after = (
            rises.effective_counts(counts, self.dispersion, self.heights)
            for counts in (self.seeds, seeds)
        )
        return (after - before)[:, None, None] * self.information

    def variance(self, seeds: np.ndarray) -> float:
        """Return the variance of ln(width) that these seeds would leave."""
        return float(np.linalg.inv(self.precision + self.precisions(seeds).sum(axis=0))[1, 1])


def prospects_of(situation: Situation) -> list[Prospect]:
    """List the sizes whose width is measured."""
    if not situation.measured:
        return []
    axis = situation.measured.surface.axis
    scope = situation.scope
    builder = DesignBuilder(situation.design, scope)
    prospects = []
    for size, rise in situation.rises.items():
        if not rise.is_resolved:
            continue
        controls = search.controls_at(builder, size, rise, axis, _HEIGHTS)
        seeds = np.array([builder.seeds_at(size, control) for control in controls])
        steps = builder.steps_at(size)
        most = np.array([scope.most_seeds((size, control), steps) for control in controls])
        first, second = (
            np.array([_price(situation, size, control, steps, more) for control in controls])
            for more in (FEW, 2 * FEW)
        )
        positions = axis.position(np.array(controls))
        prospect = Prospect(
            size,
            np.linalg.inv(rise.covariance),
            max(_LEAST_DISPERSION, rise.cells.dispersion),
            controls,
            rise.predict(positions),
            rise.information(positions),
            seeds,
            most,
            (2 * first - second).clip(min=0),
            (second - first) / FEW,
        )
        prospects.append(prospect)
    return prospects


def imagined(
    situation: Situation, prospects: list[Prospect], size: float
) -> tuple[Prospect, float]:
    """Return a size's prospect if its rise is like the nearest one's, and the price to find it."""
    like = min(prospects, key=lambda prospect: abs(np.log(prospect.size / size)))
    low, high = situation.scope.limits(size)
    control = situation.scope.nearest(size, float(np.clip(np.median(like.controls), low, high)))
    steps = DesignBuilder(situation.design, situation.scope).steps_at(size)
    price = situation.scope.price(
        Design(), Design({(size, control): _SEEDS_TO_FIND}, {size: steps})
    )
    prospect = dataclasses.replace(
        like,
        size=size,
        precision=FEW * like.information.sum(axis=0) + 1e-9 * np.eye(2),
        seeds=np.full_like(like.seeds, FEW),
        most_seeds=np.full_like(like.seeds, situation.scope.most_seeds((size, control), steps)),
        price_of_a_seed=np.full(len(like.seeds), price / _SEEDS_TO_FIND),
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
        worths = importances * [worth for worth, _, _ in offers]
        if worths.max() <= 0:
            return allocation
        _, allocation[worths.argmax()], price = offers[worths.argmax()]
        budget -= price


def slope_variance(prospects: list[Prospect], allocation: list[np.ndarray]) -> float:
    """Return the variance of the width's power, with each size weighted by its precision."""
    pairs = zip(prospects, allocation, strict=True)
    weights = 1 / (_FLOOR + np.array([prospect.variance(seeds) for prospect, seeds in pairs]))
    logarithms = np.log([prospect.size for prospect in prospects])
    return float(1 / (weights @ (logarithms - np.average(logarithms, weights=weights)) ** 2))


def _leverages(prospects: list[Prospect]) -> np.ndarray:
    logarithms = np.log([prospect.size for prospect in prospects])
    return (logarithms - logarithms.mean()) ** 2


def _best_offer(
    prospect: Prospect, seeds: np.ndarray, budget: float, fewest: int
) -> tuple[float, np.ndarray, float]:
    """Choose a cell to add to. Return the fall in variance per price, the seeds and the price."""
    added = np.minimum(max(fewest, int(_STEP * seeds.sum())), prospect.most_seeds - seeds)
    prices = prospect.price_to_start * (seeds == prospect.seeds) + prospect.price_of_a_seed * added
    now = prospect.precisions(seeds)
    precisions = (
        prospect.precision + now.sum(axis=0) + prospect.precisions(seeds + added.clip(min=0)) - now
    )
    gains = prospect.variance(seeds) - np.linalg.inv(precisions)[:, 1, 1]
    worths = np.where((added > 0) & (prices <= budget), gains / prices.clip(min=1e-300), 0)
    best = worths.argmax()
    return float(worths[best]), seeds + added * (np.arange(len(seeds)) == best), float(prices[best])


def _price(situation: Situation, size: float, control: float, steps: int, more: int) -> float:
    cell = (size, control)
    had = situation.design.seeds.get(cell, 0)
    return situation.scope.price(
        Design({cell: had}, {size: steps}), Design({cell: had + more}, {size: steps})
    )
