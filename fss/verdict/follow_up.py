"""The sweep that would decide an inconclusive verdict."""

import json
import math
import re
from itertools import pairwise

import numpy as np

from fss.verdict.analysis import Analysis
from observables.condition import Condition
from observables.settings import MAX_PRIME, is_prime
from observables.support.errors import UserError

# Together these keep a follow-up of the paper's model inside the limits on a sweep.
_MAX_SEEDS = 200
_MAX_STEPS = 80_000


def sweep_file(analysis: Analysis) -> str | None:
    """As TOML. It keeps the grid's points, which are reused unless training must be longer."""
    grid, record, remedies = analysis.grid, analysis.grid.training, analysis.remedies
    # An unfinished sweep is decided by finishing it.
    remedies = [remedy for remedy in remedies if remedy != "another observable"]
    if not remedies or record is None or not record.complete or record.settings is None:
        return None
    # A user's files lie beside the sweep file, not beside the report.
    if not record.has_usual_axes or ":" in record.operation or "@" in str(record.settings):
        return None
    fractions = grid.controls
    primes, settings = [int(size) for size in grid.sizes], dict(record.settings)
    seeds = int(grid.rows["seed"].max()) + 1
    steps = settings.get("training.max_steps", Condition.training.max_steps)
    if "more seeds" in remedies:
        seeds = max(seeds, min(max(4 * seeds, 50), _MAX_SEEDS))
    if "larger sizes" in remedies:
        primes += _larger_primes(primes[-1], max(2, 4 - len(primes)))
    if "finer grid" in remedies:
        fractions = _finer(fractions, analysis)
    if "wider grid" in remedies:
        step = float(np.median(np.diff(fractions))) if len(fractions) > 1 else 0.05
        fractions += [
            x for k in (1, 2) for x in (fractions[0] - k * step, fractions[-1] + k * step)
        ]
    if "networks that fit" in remedies:
        for name in ("model.width", "model.feedforward"):
            settings[name] = min(
                2 * record.setting(name), 1_024 if name == "model.width" else 8_192
            )
    if {"longer training", "networks that fit"} & set(remedies):
        settings["training.max_steps"] = max(steps, min(2 * steps, _MAX_STEPS))
    document = {
        "name": re.sub(r"[^A-Za-z0-9._]+", "-", grid.title).strip("-._")[:55] + "-next",
        "operations": [record.operation],
        "primes" if all(map(is_prime, primes)) else "sizes": primes,
        "fractions": sorted(
            {f for x in fractions if _fits(primes[0], f := round(x, 10), settings)}
        ),
        "weight_decays": [record.weight_decay],
        "seeds": seeds,
    }
    lines = [f"{key} = {json.dumps(value)}" for key, value in (document | settings).items()]
    return "\n".join([f"# A follow-up with: {', '.join(remedies)}.", *lines, ""])


def _larger_primes(largest: int, count: int) -> list[int]:
    """Each about √2 times the last, which doubles the pairs."""
    starts = (math.ceil(largest * 2 ** (k / 2)) for k in range(1, count + 1))
    found = {next(filter(is_prime, range(start, 2 * start + 1))) for start in starts}
    return sorted(p for p in found if p <= MAX_PRIME)


def _finer(fractions: list[float], analysis: Analysis) -> list[float]:
    """Halve the step across the largest size's steepest interval and the two beside it."""
    curve = (
        analysis.threshold.outcomes
        if analysis.threshold and analysis.threshold.sigmoids
        else analysis.main.study
    ).every_curve[-1]
    steepest = abs(curve.mean.diff()).argmax().value
    near = curve.controls[max(steepest - 1, 0) : steepest + 3]
    return sorted(fractions + [float(a + b) / 2 for a, b in pairwise(near)])


def _fits(p: int, fraction: float, settings: dict[str, object]) -> bool:
    try:
        Condition("add", p, fraction).with_settings(settings)
    except UserError:
        return False
    return True
