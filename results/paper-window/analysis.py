"""The measurements and the predictions of plan.md. They were fixed with it, before the data.

Every array begins with the axes [size, fraction, seed].
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.ma import MaskedArray
from scipy import stats

SIZES = (149, 397)
FRACTIONS = (0.36, 0.41, 0.46)
STRETCH_LOGS = 40
LATE_STRETCHES = 8
PREDICTIONS = {
    "A transition": {
        "Change at 397": (0.3, np.inf),
        "Growth of the change": (0, np.inf),
        "Peak at 397": (1.5, np.inf),
        "Steady peak at 397": (1.5, np.inf),
        "Steady share at 0.41": (0.5, np.inf),
    },
    "Collapses": {
        "Change at 397": (-0.3, 0.3),
        "Peak at 397": (1 / 1.5, 1.5),
        "Steady peak at 397": (1 / 1.5, 1.5),
        "Steady share at 0.41": (0, 0.5),
    },
}
"""The range in which each rival puts a measurement."""


@dataclass(frozen=True)
class Seeds:
    """Each seed's level, and its m in each stretch. What has no steady log is masked."""

    level: MaskedArray
    m: MaskedArray
    steady_m: MaskedArray

    def without(self, seed: int) -> "Seeds":
        others = np.arange(self.level.shape[2]) != seed
        return Seeds(self.level[:, :, others], self.m[:, :, others], self.steady_m[:, :, others])


def summarise(htc: np.ndarray, in_collapse: np.ndarray) -> Seeds:
    """Summarise the logs along the last axis, which must fill whole stretches."""
    steady = MaskedArray(htc, mask=in_collapse)
    in_stretches = (*htc.shape[:-1], -1, STRETCH_LOGS)
    return Seeds(
        level=np.ma.median(steady, axis=-1),
        m=MaskedArray(htc).reshape(in_stretches).mean(axis=-1),
        steady_m=steady.reshape(in_stretches).mean(axis=-1),
    )


def variances(m: MaskedArray) -> np.ndarray:
    """Return each cell's variance over seeds, averaged over the stretches."""
    return m.var(axis=2, ddof=1).mean(axis=-1).filled(np.nan)


def differences(seeds: Seeds) -> pd.Series:
    level = seeds.level.mean(axis=2).filled(np.nan)
    small, large = level[:, -1] - level[:, 0]
    return pd.Series(
        {"Change at 149": small, "Change at 397": large, "Growth of the change": large - small}
    )


def log_ratios(seeds: Seeds) -> pd.Series:
    whole = variances(seeds.m)
    steady = variances(seeds.steady_m)
    ratios = {}
    for name, variance in (("Peak", whole), ("Steady peak", steady)):
        for size, (low, middle, high) in zip(SIZES, variance, strict=True):
            ratios[f"{name} at {size}"] = middle / np.mean([low, high])
    ratios["Steady share at 0.41"] = steady[:, 1].sum() / whole[:, 1].sum()
    ratios["Steady share in all cells"] = steady.sum() / whole.sum()
    return np.log(pd.Series(ratios))


def measure(seeds: Seeds) -> pd.DataFrame:
    """Return each measurement's `value`, and its 95% interval from `low` to `high`.

    The jackknife leaves seed k out of all cells at once, because the fractions share its start.
    """
    count = seeds.level.shape[2]
    subsets = [seeds.without(seed) for seed in range(count)]
    tables = []
    for statistic in (differences, log_ratios):
        value = statistic(seeds)
        replicates = pd.DataFrame(map(statistic, subsets))
        standard_error = np.sqrt((count - 1) * replicates.var(ddof=0))
        margin = stats.t.ppf(0.975, count - 1) * standard_error
        tables.append(pd.DataFrame({"value": value, "low": value - margin, "high": value + margin}))
    return pd.concat([tables[0], np.exp(tables[1])])


def contradicted(measured: pd.DataFrame, rival: str) -> pd.Series:
    """Tell for each of a rival's predictions whether the whole interval lies outside it."""
    predicted = pd.DataFrame(PREDICTIONS[rival], index=["least", "most"]).T
    found = measured.loc[predicted.index]
    return (found["high"] < predicted["least"]) | (found["low"] > predicted["most"])


def shuffle_test(values: np.ndarray) -> float:
    """Return the P of no dependence on f, given one size's values as [fraction, seed]."""

    def spread_of_means(*cells: np.ndarray, axis: int) -> np.ndarray:
        return np.var([np.nanmean(cell, axis=axis) for cell in cells], axis=0)

    result = stats.permutation_test(
        values, spread_of_means, permutation_type="samples", alternative="greater", rng=0
    )
    return float(result.pvalue)
