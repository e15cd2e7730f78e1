"""Forecasts of the chance that a proposal decides a question, simulated from the data in hand."""

import dataclasses

import numpy as np
import pandas as pd

from fss.advice.scope import Design
from fss.advice.situation import Situation
from fss.data.time_cuts import HALF, QUARTER
from fss.stats.binomial import Shape
from fss.stats.posterior import Logistic
from fss.stats.resampled import Estimate
from fss.verdict import analysis
from fss.verdict.audit import transition
from fss.verdict.study import Study
from fss.verdict.threshold import ThresholdFit
from fss.verdict.training_time import ThresholdShift

SIMULATIONS = 20
_RESAMPLES = 60


def of_threshold(situation: Situation, design: Design) -> float:
    """Estimate the chance that this design decides both the threshold's sharpness and location.

    If the effect of training time is still open, it must be decided too. Each simulation draws true
    curves from the posteriors, adds the design's new outcomes to the real ones, and judges them.
    """
    random, shape = np.random.default_rng(0), Shape()
    old = situation.grid.rows.assign(value=situation.outcomes)
    decided = 0
    for _ in range(SIMULATIONS):
        parts = [old[old["size"].isin(situation.active)]]
        for size, curve in _draw_true_curves(situation, design, random).items():
            # A network's seed is as lucky at one fraction as at the next.
            luck = random.random(max(design.seeds.values()))
            for control, seeds in _additions(situation.design, design, size):
                draws = luck[seeds] if situation.grid.training else random.random(len(seeds))
                parts.append(
                    _rows(size, control, seeds, draws < curve.chance(np.array([control]))[0])
                )
        verdict = ThresholdFit.of(_study(situation, parts), shape=shape).verdict
        decided += "inconclusive" not in (verdict.sharp, verdict.location)
    if situation.threshold.time == "inconclusive" and (shift := situation.threshold.time_shift):
        return decided / SIMULATIONS * _of_deciding_the_shift(situation, shift, design, random)
    return decided / SIMULATIONS


def of_convergence(situation: Situation, doublings: int) -> float | None:
    """Estimate the chance that the threshold has settled after so many doublings of training.

    The seeds show how far the last two doublings shifted it. In each resample, every further
    doubling is taken to shrink the shift by their ratio. Returns None unless the grid has trained
    networks and a fitted threshold.
    """
    record, fit = situation.grid.training, situation.analysis.threshold
    if record is None or fit is None or not fit.sigmoids:
        return None
    shifts = []
    for start, end in ((QUARTER.share, HALF.share), (HALF.share, 1)):
        late = situation.grid.samples(record.grokked(end) - record.grokked(start))
        shifts.append(ThresholdShift.of(fit, fit.outcomes.of_other(late)).by_size.mean())
    earlier, last = shifts
    ratio = (last / earlier.at_least(1e-9)).at_most(1)
    return (last * ratio**doublings < situation.rules.negligible_shift).share


def of_transition(situation: Situation, design: Design) -> float | None:
    """Estimate the chance that the audit decides with this design.

    New samples are drawn from the nearest cell's by the Bayesian bootstrap (Rubin, 1981), which
    allows for the uncertainty of that cell's distribution. Returns None if the design adds a size,
    or a control beyond those sampled, since the data say nothing there.
    """
    old, before = situation.grid.rows.dropna(), situation.design
    cells = {cell: rows["value"].to_numpy() for cell, rows in old.groupby(["size", "control"])}
    known = Design(dict.fromkeys(cells, 1))
    for size, control in design.seeds.keys() - before.seeds.keys():
        if not (controls := known.controls(size)) or not controls[0] < control < controls[-1]:
            return None
    random, decided = np.random.default_rng(0), 0
    for _ in range(SIMULATIONS):
        parts = [old]
        for size in known.sizes:
            for control, seeds in _additions(before, design, size):
                values = cells[size, min(known.controls(size), key=lambda x: abs(x - control))]
                weights = random.dirichlet(np.ones(len(values)))
                parts.append(
                    _rows(size, control, seeds, random.choice(values, len(seeds), p=weights))
                )
        verdict, _ = transition.judge(_study(situation, parts))
        decided += verdict.transition != "inconclusive"
    return decided / SIMULATIONS


def _draw_true_curves(
    situation: Situation, design: Design, random: np.random.Generator
) -> dict[float, Logistic]:
    """Draw a logistic curve for each size of the design that is active or new.

    An active size's centre is drawn from its posterior, and a new size's is extrapolated. The
    scales follow a power of the size, fitted to one draw from each posterior.
    """
    posteriors = [situation.posteriors[size] for size in situation.active]
    centres, scales = np.transpose([posterior.draw(random) for posterior in posteriors])
    x, weights = (
        np.log(situation.active),
        [1 / posterior.log_scale_error for posterior in posteriors],
    )
    width_line = np.polyfit(x, np.log(np.abs(scales)), min(1, len(x) - 1), w=weights)
    centre_line = np.polyfit(x[-3:], centres[-3:], min(1, len(x) - 1))
    centre_of = dict(zip(situation.active, centres, strict=True))
    return {
        size: Logistic(
            posteriors[-1].curves.in_logarithm,
            np.array([centre_of.get(size, np.polyval(centre_line, np.log(size)))]),
            situation.direction * np.exp(np.polyval(width_line, np.log([size]))),
        )
        for size in design.sizes
        if size in centre_of or size not in situation.design.sizes
    }


def _of_deciding_the_shift(
    situation: Situation, shift: Estimate, design: Design, random: np.random.Generator
) -> float:
    """Estimate the chance that the shift with training time gets a verdict either way.

    It takes the estimate to be Gaussian, with a standard error that falls as 1 / √seeds.
    """
    error = (shift.high - shift.low) / 3.92
    smaller = error * (situation.design.total / design.total) ** 0.5
    estimates = random.normal(shift.value, (error**2 - smaller**2) ** 0.5, 1_000)
    margin = situation.rules.negligible_shift - situation.analysis.main.study.z_limit() * smaller
    return float(np.mean((estimates < margin) | (estimates > situation.rules.negligible_shift)))


def _additions(before: Design, after: Design, size: float) -> list[tuple[float, np.ndarray]]:
    """Return each control of one size, with the numbers of the seeds that `after` adds there."""
    return [
        (control, np.arange(before.seeds.get((size, control), 0), after.seeds[size, control]))
        for control in after.controls(size)
    ]


def _rows(size: float, control: float, seeds: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"size": size, "control": control, "seed": seeds, "value": values * 1.0})


def _study(situation: Situation, parts: list[pd.DataFrame]) -> Study:
    grid = dataclasses.replace(situation.grid, rows=pd.concat(parts, ignore_index=True))
    rules = dataclasses.replace(situation.rules, resamples=_RESAMPLES)
    return analysis.study_of(grid, rules, situation.dimension)
