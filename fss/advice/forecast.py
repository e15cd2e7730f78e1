"""Forecasts of the chance that a proposal decides a question, simulated from the data in hand.

`fss.calibrate --forecasts` checks them against what then happens.
"""

import dataclasses

import numpy as np
import pandas as pd

from fss.advice.proposals import Proposal
from fss.advice.scope import Design
from fss.advice.situation import LOCATED, Situation
from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY
from fss.stats.binomial import Shape
from fss.stats.posterior import Logistic, Posterior
from fss.verdict import accuracy_rise, analysis
from fss.verdict.audit import transition
from fss.verdict.study import Study
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES, ThresholdFit

SIMULATIONS = 20
_RESAMPLES = 60


def of(situation: Situation, proposal: Proposal) -> float | None:
    """Estimate the chance that the proposal decides the question at which it aims.

    Returns None where the data in hand cannot show what it would find. That is so for longer
    training, for a search, and for the audit at a new size or beyond the sampled controls.
    """
    if proposal.target == "transition":
        return _of_transition(situation, proposal.design)
    if proposal.target in ("sharp", "location"):
        return _of_threshold(situation, proposal.design, proposal.target)
    return None


def _of_threshold(situation: Situation, design: Design, question: str) -> float | None:
    """Estimate the chance that the threshold's verdict decides "sharp" or "location".

    Each simulation draws true curves from the posteriors, adds the design's new samples to the real
    ones, and judges them. The few seeds with which a new size is searched are not counted.
    """
    of_accuracy = question == "sharp" and situation.accuracy is not None
    posteriors = situation.judged if question == "sharp" else situation.posteriors
    known = {x: posteriors[x] for x in situation.active if posteriors[x].information >= LOCATED}
    if of_accuracy and (accuracy := situation.accuracy):
        known = {size: each for size, each in known.items() if size in accuracy.tallies}
    if len(known) < FEWEST_THRESHOLD_SIZES:
        return None
    random, new = np.random.default_rng(0), _new_rows(situation.design, design, list(known))
    shape = Shape(in_logarithm=all(each.curves.in_logarithm for each in known.values()))
    decided = 0
    for _ in range(SIMULATIONS):
        chances = pd.Series(np.nan, new.index)
        for size, curve in _draw_true_curves(known, situation.direction, random).items():
            own = new["size"] == size
            chances[own] = curve.chance(new["control"][own].to_numpy())[:, 0]
        outcomes = 1.0 * (random.random(len(new)) < chances)
        if of_accuracy:
            fit = _fit_accuracy(situation, new, chances, outcomes, shape)
        else:
            old = situation.grid.rows.assign(value=situation.outcomes)
            parts = [old[old["size"].isin(situation.active)], new.assign(value=outcomes)]
            fit = ThresholdFit.of(_study(situation, _grid(situation, parts)), shape=shape)
        decided += getattr(fit.verdict, question) != "inconclusive"
    return decided / SIMULATIONS


def _fit_accuracy(
    situation: Situation, new: pd.DataFrame, means: pd.Series, outcomes: pd.Series, shape: Shape
) -> ThresholdFit:
    """Judge the rise of accuracy, with new seeds that scatter about `means` as the real ones do."""
    accuracy, record, rows = situation.accuracy, situation.grid.training, situation.grid.rows
    assert accuracy is not None and record is not None
    rise = means + new["size"].map(accuracy.dispersions) ** 0.5 * (outcomes - means)
    # Each new seed takes all else from the real seed that is nearest to its cell.
    nearest = pd.Series(0, new.index)
    for (size, control), own in new.groupby(["size", "control"]):
        distances = (rows["control"] - control).abs()[rows["size"] == size]
        nearest[own.index] = distances[accuracy.rise.notna()].idxmin()
    plateau = accuracy.plateau[nearest].to_numpy()
    seeds = record.seeds.loc[nearest].set_index(new.index)
    seeds[ACCURACY] = (plateau + (1 - plateau) * rise).clip(0, 1)
    seeds[record.axes.control] = new["control"]
    record = dataclasses.replace(record, seeds=pd.concat([record.seeds, seeds], ignore_index=True))
    grid = _grid(situation, [rows.assign(value=accuracy.rise), new.assign(value=rise)])
    study = _study(situation, grid)
    curves = accuracy_rise.curves(grid, record, study, grid.rows["value"].notna())
    no_outcomes = study.of_other(grid.samples(grid.rows["value"] * np.nan))
    return ThresholdFit.of(no_outcomes, shape=shape, accuracy=curves)


def _of_transition(situation: Situation, design: Design) -> float | None:
    """Estimate the chance that the audit decides with this design.

    New samples are drawn from the nearest cell's by the Bayesian bootstrap (Rubin, 1981), which
    allows for the uncertainty of that cell's distribution.
    """
    old, before = situation.grid.rows.dropna(), situation.design
    cells = {cell: rows["value"].to_numpy() for cell, rows in old.groupby(["size", "control"])}
    known = Design(dict.fromkeys(cells, 1))
    for size, control in design.seeds.keys() - before.seeds.keys():
        if not (controls := known.controls(size)) or not controls[0] < control < controls[-1]:
            return None
    random, new, decided = np.random.default_rng(0), _new_rows(before, design, known.sizes), 0
    sources = [
        (own.index, cells[size, min(known.controls(size), key=lambda x: abs(x - control))])
        for (size, control), own in new.groupby(["size", "control"])
    ]
    for _ in range(SIMULATIONS):
        values = np.empty(len(new))
        for places, source in sources:
            weights = random.dirichlet(np.ones(len(source)))
            values[places] = random.choice(source, len(places), p=weights)
        grid = _grid(situation, [old, new.assign(value=values)])
        verdict, _ = transition.judge(_study(situation, grid))
        decided += verdict.transition != "inconclusive"
    return decided / SIMULATIONS


def _draw_true_curves(
    posteriors: dict[float, Posterior], direction: int, random: np.random.Generator
) -> dict[float, Logistic]:
    """Draw a logistic curve for each size.

    Each centre is drawn from its posterior. The scales follow a power of the size, fitted to one
    draw from each posterior.
    """
    centres, scales = np.transpose([each.draw(random) for each in posteriors.values()])
    x, weights = np.log(list(posteriors)), [1 / x.log_scale_error for x in posteriors.values()]
    scales = np.exp(np.polyval(np.polyfit(x, np.log(np.abs(scales)), 1, w=weights), x))
    return {
        size: Logistic(each.curves.in_logarithm, np.array([centre]), np.array([direction * scale]))
        for (size, each), centre, scale in zip(posteriors.items(), centres, scales, strict=True)
    }


def _new_rows(before: Design, after: Design, sizes: list[float]) -> pd.DataFrame:
    """Return the size, the control and the seed of each sample that `after` adds at these sizes."""
    rows = [
        (*cell, seed)
        for cell, seeds in sorted(after.seeds.items())
        if cell[0] in sizes
        for seed in range(before.seeds.get(cell, 0), seeds)
    ]
    return pd.DataFrame(rows, columns=["size", "control", "seed"])


def _grid(situation: Situation, parts: list[pd.DataFrame]) -> Grid:
    return dataclasses.replace(situation.grid, rows=pd.concat(parts, ignore_index=True))


def _study(situation: Situation, grid: Grid) -> Study:
    rules = dataclasses.replace(situation.rules, resamples=_RESAMPLES)
    return analysis.study_of(grid, rules, situation.dimension)
