"""Simulate the study's design under each rival, and print how often it tells them apart.

All data here are synthetic. A fixed grid of the same cost stands in for the campaign's choices.
"""

import numpy as np
import pandas as pd
from scipy import special

import fss

REPLICATES = 60
RULES = fss.Rules(resamples=100)
STEPS = 16_000
MIDPOINTS = {29: 0.31, 37: 0.27, 47: 0.24}
FLANK_SEEDS = {29: 480, 37: 120, 47: 480}
"""The seeds in each of the two cells on a rise's flanks. With the rest they cost 3.2 core-hours."""
WIDTH_AT_29 = 0.10
GAP = 0.4
"""The distance between the starts' midpoints in ln f, after all steps."""


def accuracies(lead: float, seeds: int, random: np.random.Generator) -> np.ndarray:
    """Draw seeds that mostly end near 0 or 1. They lie `lead` widths above the midpoint."""
    luck = random.logistic(size=seeds)
    return 0.03 + 0.97 * special.expit(4 * (np.log(9) * lead + 0.9 * luck))


def simulate(width_power: float, gap_power: float, random: np.random.Generator) -> fss.Verdict:
    rows = []
    for size, midpoint in MIDPOINTS.items():
        width = WIDTH_AT_29 * (size / 29) ** width_power
        flanks = dict.fromkeys((-0.7 * width, 0.7 * width), FLANK_SEEDS[size])
        seeds_by_offset = {-0.7: 6, -0.45: 6, -0.3: 12, 0: 16, 0.3: 6} | flanks
        for time in (STEPS / 2, STEPS):
            half_gap = GAP / 2 * (time / STEPS) ** gap_power
            centres = {"random": half_gap - GAP / 2, "generalised": -half_gap - GAP / 2}
            for start, centre in centres.items():
                for offset, seeds in seeds_by_offset.items():
                    count = seeds if start == "random" else 4  # Of six, about two fail to start.
                    values = accuracies((offset - centre) / width, count, random)
                    cell = (size, midpoint * np.exp(offset), start, time)
                    rows += [(*cell, seed, value) for seed, value in enumerate(values)]
    frame = pd.DataFrame(rows, columns=["size", "control", "start", "time", "seed", "value"])
    return fss.run_chain(frame, start="start", time="time", rules=RULES)


def main() -> None:
    random = np.random.default_rng(0)
    for width_power, gap_power in ((-0.5, -0.27), (0, 0)):
        found = []
        for _ in range(REPLICATES):
            verdict = simulate(width_power, gap_power, random)
            assert verdict.threshold and verdict.hysteresis
            width = verdict.threshold.width_exponent
            gap = verdict.hysteresis.time_exponent
            found.append(
                {
                    "width excludes 0": bool(width and width.high < 0),
                    "width excludes -0.5": bool(width and width.low > -0.5),
                    "gap excludes 0": bool(gap and gap.high < 0),
                    "gap excludes -0.27": bool(gap and gap.low > -0.27),
                }
            )
        print(f"Width as p^{width_power}, gap as steps^{gap_power}:")
        print(pd.DataFrame(found).mean().to_string(float_format="{:.0%}".format))


if __name__ == "__main__":
    main()
