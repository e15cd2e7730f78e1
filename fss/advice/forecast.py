"""The chance that a step decides, by simulation from the data in hand."""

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


def of_threshold(found: Situation, design: Design) -> float:
    """That sharpness and location are both decided, and training time too if it is open."""
    random, shape = np.random.default_rng(0), Shape()
    old = found.grid.rows.assign(value=found.outcomes)
    decided = 0
    for _ in range(SIMULATIONS):
        parts = [old[old["size"].isin(found.active)]]
        for size, curve in _a_possible_truth(found, design, random).items():
            # A network's seed is as lucky at one fraction as at the next.
            luck = random.random(max(design.seeds.values()))
            for control, seeds in _additions(found.design, design, size):
                draws = luck[seeds] if found.grid.training else random.random(len(seeds))
                parts.append(
                    _rows(size, control, seeds, draws < curve.chance(np.array([control]))[0])
                )
        verdict = ThresholdFit.of(_study(found, parts), shape=shape).verdict
        decided += "inconclusive" not in (verdict.sharp, verdict.location)
    if found.threshold.time == "inconclusive" and (shift := found.threshold.time_shift):
        return decided / SIMULATIONS * _of_telling_the_shift(found, shift, design, random)
    return decided / SIMULATIONS


def of_convergence(found: Situation, doublings: int) -> float | None:
    """That the threshold has settled after training this many times twice as long.

    In each resample, every further doubling moves it less by the ratio of the last two moves.
    """
    record, fit = found.grid.training, found.analysis.threshold
    if record is None or fit is None or not fit.sigmoids:
        return None
    shifts = []
    for start, end in ((QUARTER.share, HALF.share), (HALF.share, 1)):
        late = found.grid.samples(record.grokked(end) - record.grokked(start))
        shifts.append(ThresholdShift.of(fit, fit.outcomes.of_other(late)).by_size.mean())
    earlier, last = shifts
    ratio = (last / earlier.at_least(1e-9)).at_most(1)
    return (last * ratio**doublings < found.rules.negligible_shift).share


def of_transition(found: Situation, design: Design) -> float | None:
    """That the audit decides. None if the step goes where the data say nothing.

    New samples are drawn from the nearest cell's, with Rubin's random weights (1981), which stand
    for the doubt about its distribution.
    """
    old, before = found.grid.rows.dropna(), found.design
    cells = {cell: own["value"].to_numpy() for cell, own in old.groupby(["size", "control"])}
    known = Design(dict.fromkeys(cells, 1))
    for size, control in design.seeds.keys() - before.seeds.keys():
        if not (own := known.controls(size)) or not own[0] < control < own[-1]:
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
        verdict, _ = transition.judge(_study(found, parts))
        decided += verdict.transition != "inconclusive"
    return decided / SIMULATIONS


def _a_possible_truth(
    found: Situation, design: Design, random: np.random.Generator
) -> dict[float, Logistic]:
    """Each size's midpoint is drawn from its posterior, and the widths follow a power of size."""
    posteriors = [found.posteriors[size] for size in found.active]
    centres, scales = np.transpose([posterior.draw(random) for posterior in posteriors])
    x, weights = np.log(found.active), [1 / posterior.doubt_of_scale for posterior in posteriors]
    width_line = np.polyfit(x, np.log(np.abs(scales)), min(1, len(x) - 1), w=weights)
    centre_line = np.polyfit(x[-3:], centres[-3:], min(1, len(x) - 1))
    own = dict(zip(found.active, centres, strict=True))
    return {
        size: Logistic(
            posteriors[-1].curves.in_logarithm,
            np.array([own.get(size, np.polyval(centre_line, np.log(size)))]),
            found.direction * np.exp(np.polyval(width_line, np.log([size]))),
        )
        for size in design.sizes
        if size in own or size not in found.design.sizes
    }


def _of_telling_the_shift(
    found: Situation, shift: Estimate, design: Design, random: np.random.Generator
) -> float:
    error = (shift.high - shift.low) / 3.92
    smaller = error * (found.design.total / design.total) ** 0.5
    estimates = random.normal(shift.value, (error**2 - smaller**2) ** 0.5, 1_000)
    margin = found.rules.negligible_shift - found.analysis.main.study.z_limit() * smaller
    return float(np.mean((estimates < margin) | (estimates > found.rules.negligible_shift)))


def _additions(before: Design, after: Design, size: float) -> list[tuple[float, np.ndarray]]:
    return [
        (control, np.arange(before.seeds.get((size, control), 0), after.seeds[size, control]))
        for control in after.controls(size)
    ]


def _rows(size: float, control: float, seeds: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"size": size, "control": control, "seed": seeds, "value": values * 1.0})


def _study(found: Situation, parts: list[pd.DataFrame]) -> Study:
    grid = dataclasses.replace(found.grid, rows=pd.concat(parts, ignore_index=True))
    rules = dataclasses.replace(found.rules, resamples=_RESAMPLES)
    return analysis.study_of(grid, rules, found.dimension)
