"""Estimate the chance that a study's design decides its questions, from synthetic seeds.

Run it as `python results/simulate.py results/NAME/sweep.toml`. Every curve here is assumed, from
trial runs on another shuffle of the data and from earlier studies. `plan.md` has the results.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

import fss
from fss.data.time_cuts import ACCURACY, DOUBLINGS
from hpc.config import sweep
from observables.files.manifest import Entry

_SHARES = {ACCURACY: 1} | {cut.column(ACCURACY): cut.share for cut in DOUBLINGS}


@dataclass(frozen=True)
class Assumed:
    """A network's assumed behaviour. Widths and gaps are shares of the threshold."""

    threshold: Callable[[int], float]
    gap: Callable[[int], float]
    """The gap between the starts at the end of training. It closes as 1 / √steps."""
    width_at_17: float
    jumps: bool
    """Whether a seed from a random start either generalises or does not."""


ASSUMED = {
    "quadratic": Assumed(
        lambda p: 2.35 * (p / 11) ** -0.12 * np.log(p) / p,
        lambda p: 0.2 * (p / 67) ** 2,
        0.19,
        False,
    ),
    "transformer": Assumed(
        lambda p: 6.05 * (p / 13) ** 0.06 / p, lambda p: 0.38 * (p / 13) ** 0.34, 0.15, True
    ),
}


def _seeds(entry: Entry, power: float, random: np.random.Generator) -> pd.DataFrame:
    """Draw a condition's rows of the seed table, if the width goes as p to this power."""
    c, count, assumed = entry.condition, entry.seeds, ASSUMED[entry.condition.model.kind]
    width, sign = assumed.width_at_17 * (c.p / 17) ** power, -1 if c.start.steps else 1
    luck, plateau = random.logistic(size=count), c.fraction if assumed.jumps else 0
    rows = pd.DataFrame(
        {"operation": "add", "p": c.p, "fraction": c.fraction, "seed": range(count)}
    )
    for column, share in _SHARES.items():
        half_gap = min(0.6, assumed.gap(c.p) / share**0.5 / 2)
        midpoint = assumed.threshold(c.p) * (1 + sign * half_gap)
        lead = np.log(9) * (c.fraction / midpoint - 1) / width
        is_jump = assumed.jumps and not c.start.steps
        rise = 1.0 * (lead > luck) if is_jump else special.expit(1.1 * lead - 0.25 * luck)
        tests = c.split_sizes[2]
        rows[column] = random.binomial(tests, plateau + (1 - plateau) * rise) / tests
    early = np.where(rows["test_accuracy_half"] > 0.98, 0.5, 1) * c.training.max_steps
    return rows.assign(
        grok_step=np.where(rows[ACCURACY] > 0.98, early, np.nan),
        htc=random.normal(size=count),
        start=c.start_name,
        settings=json.dumps(c.changed_settings),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep")
    parser.add_argument(
        "--powers", type=float, nargs="+", default=[-0.56, 0], help="of p in the width"
    )
    parser.add_argument("--replicates", type=int, default=40)
    flags = parser.parse_args()
    entries = sweep.load(flags.sweep).entries
    for power in flags.powers:
        counts: Counter[str] = Counter()
        for replicate in range(flags.replicates):
            random = np.random.default_rng(replicate)
            table = pd.concat([_seeds(entry, power, random) for entry in entries])
            verdict = fss.run_chain(table, rules=fss.Rules(resamples=100))
            counts[f"sharp: {verdict.threshold.sharp}"] += 1
            counts[f"location: {verdict.hysteresis.location}"] += 1
            exponent = verdict.hysteresis.midpoint_exponent
            counts["its exponent is below 0"] += bool(exponent and exponent.high < 0)
        print(f"Width as p^{power:g}, of {flags.replicates}:", dict(sorted(counts.items())))


if __name__ == "__main__":
    main()
