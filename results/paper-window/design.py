"""Simulate the study under each rival, and print how often its analysis contradicts each.

All data here are synthetic, and every number is assumed. The noise is set by eye to resemble the
logs of the earlier study in `results/paper`.
"""

import analysis
import numpy as np
import pandas as pd
from scipy import signal

REPLICATES = 400
CELLS = (len(analysis.SIZES), len(analysis.FRACTIONS), 8)
LOGS = analysis.LATE_STRETCHES * analysis.STRETCH_LOGS
SEED_SPREAD = 0.2
WANDER = 0.2
"""The standard deviation of a part of HTC that forgets its past within a stretch."""
COLLAPSES_PER_LOG = 1 / 60
TRUTHS = {
    # The level's change across the window, and the seeds' further spread at 0.41, by size.
    "A transition": ((0.5, 1.0), (0.5, 1.0)),
    "A weak transition": ((0.25, 0.5), (0.25, 0.5)),
    "Collapses": ((0.5, 0), (0, 0)),
    "Collapses, with no change at 149": ((0, 0), (0, 0)),
}


def draw_collapses(random: np.random.Generator) -> np.ndarray:
    """Mark about a tenth of the logs. Most collapses take a few logs, and a few take a stretch."""
    shape = (*CELLS, LOGS)
    begins = random.random(shape) < COLLAPSES_PER_LOG
    lengths = random.lognormal(mean=1.1, sigma=1.2, size=shape)
    logs = np.arange(LOGS)
    ends = np.maximum.accumulate(begins * (logs + lengths), axis=-1)
    return logs < ends


def fade(impulses: np.ndarray, logs: float) -> np.ndarray:
    """Add up impulses, each of which decays by a factor e in this many logs."""
    return signal.lfilter([1], [1, -np.exp(-1 / logs)], impulses)


def simulate(truth: str, random: np.random.Generator) -> analysis.Seeds:
    change, peak_spread = TRUTHS[truth]
    mean = np.outer(change, [0, 0.5, 1])
    spread = np.hypot(SEED_SPREAD, np.outer(peak_spread, [0, 1, 0]))
    level = random.normal(mean[..., None], spread[..., None], CELLS)
    wander = fade(random.normal(size=(*CELLS, LOGS)), logs=20)
    wander *= WANDER / wander.std()
    in_collapse = draw_collapses(random)
    has_just_ended = np.diff(in_collapse.astype(int), prepend=0) < 0
    recovery = fade(has_just_ended, logs=8)  # HTC stays high for a while after accuracy is back.
    htc = level[..., None] + wander + np.where(in_collapse, 3, recovery)
    return analysis.summarise(htc, in_collapse)


def contradictions(seeds: analysis.Seeds) -> pd.Series:
    measured = analysis.measure(seeds)
    by_rival = {}
    for rival in analysis.PREDICTIONS:
        by_rival[rival] = analysis.contradicted(measured, rival)
        by_rival[rival]["Any"] = by_rival[rival].any()
    return pd.concat(by_rival)


def main() -> None:
    random = np.random.default_rng(0)
    shares = {}
    for truth in TRUTHS:
        replicates = [contradictions(simulate(truth, random)) for _ in range(REPLICATES)]
        shares[truth] = pd.DataFrame(replicates).mean()
    print(pd.DataFrame(shares).to_string(float_format="{:.0%}".format))


if __name__ == "__main__":
    main()
