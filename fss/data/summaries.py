"""The reduction of one condition's file to its rows in the sweep's tables."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from fss.data import bands
from fss.data.time_cuts import ACCURACY, CUTS, DOUBLINGS, HALF
from observables import grokking, spectrum
from observables.column_names import (
    BAND,
    COLLAPSED_SHARE,
    COLLAPSES,
    SCALARS,
    SPECTRAL,
    START_ACCURACY,
)
from observables.column_names import TIMES as TIMES
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import condition_file
from observables.trajectory import SeedState, Trajectories

ORDER_PARAMETER = "htc"
CUTOFFS = {f"htc_k{k}": k for k in (3, 5, 10)}
"""The columns that hold HTC with other numbers k of head directions."""
STEADY = "htc_steady"
"""The column that holds HTC's final value without the logs in collapse."""
OBSERVABLES = (
    "htc",
    *(name for name in SCALARS if name != "htc"),
    *SPECTRAL,
    *CUTOFFS,
    *(cut.column("htc") for cut in CUTS),
    "htc_previous",
    "htc_plateau",
)
"""The seed table's columns of observables."""
OF_SPECTRUM = (
    STEADY,
    *(name for name in OBSERVABLES if name.startswith("htc") or name in SPECTRAL),
)
AT_HALF_TIME = tuple(HALF.column(name) for name in SCALARS if name != "htc")
"""The columns of what the other logged observables were after half of `max_steps`."""
EARLY_ACCURACIES = tuple(cut.column(ACCURACY) for cut in DOUBLINGS if cut != HALF)
_AVERAGED = ("train_accuracy", "test_accuracy", "htc", "fourier")
CURVES = (*_AVERAGED, *(name + suffix for name in bands.USUAL for suffix in BAND))
SINGLE_SEEDS = ("seed", "step", "train_accuracy", "test_accuracy", "htc")
_CURVE_POINTS = 80
_SINGLE_SEEDS_KEPT = 8
_SINGLE_SEED_POINTS = 400


def summarise(path: Path, entry: Entry) -> dict[str, Any]:
    """Return a finished condition's seed rows, mean curves and provenance, as plain JSON values."""
    trajectories = condition_file.read_scalars(path, entry.condition)
    tails = condition_file.read_spectrum_tails(path, entry.condition)
    return {
        "seeds": [_seed_row(trajectories, seed, tails[seed]) for seed in range(entry.seeds)],
        "curves": _mean_curves(trajectories, entry.seeds),
        "provenance": condition_file.read_provenance(path, entry.condition),
    }


def single_seeds(path: Path, entry: Entry) -> dict[str, list[float]]:
    """Return the thinned logs of the first few seeds, as the columns `SINGLE_SEEDS`."""
    trajectories = condition_file.read_scalars(path, entry.condition)
    every = math.ceil(len(trajectories.steps) / _SINGLE_SEED_POINTS)
    columns: dict[str, list[float]] = {name: [] for name in SINGLE_SEEDS}
    for seed in range(min(entry.seeds, _SINGLE_SEEDS_KEPT)):
        logs = trajectories.of_seed(seed)
        logs["seed"] = np.full_like(logs["step"], seed)
        for name, column in columns.items():
            column += logs[name][::every].tolist()
    return columns


def _seed_row(trajectories: Trajectories, seed: int, spectra: np.ndarray) -> dict[str, Any]:
    """Summarise one seed by the final value of each observable.

    `spectra` are the seed's spectra at the logs that give those. A seed that diverged, or whose
    first stage failed, gets no observables.
    """
    trajectory = trajectories.of_seed(seed)
    rules = trajectories.condition.rules
    row: dict[str, Any] = {"seed": seed, "steps": int(trajectory["step"][-1])}
    if trajectories.state[seed] == SeedState.DIVERGED:
        return row | {"phase": grokking.DIVERGED}
    if trajectories.state[seed] == SeedState.FAILED_START:
        accuracy = float(trajectory[START_ACCURACY][0])
        return row | {"phase": grokking.FAILED_START, START_ACCURACY: accuracy}
    scalars = trajectories.values
    row |= {name: grokking.final_value(trajectory[name], rules) for name in scalars}
    derived = spectrum.spectral_summaries(spectra) if rules.spectrum else {}
    for name, k in CUTOFFS.items():
        if k < spectra.shape[-1]:
            derived[name] = spectrum.head_tail_contrast(spectra, k, rules.htc_eps)
    row |= {name: grokking.average(values, rules) for name, values in derived.items()}
    collapsed = grokking.tail(grokking.in_collapse(trajectory, rules), rules)
    row[COLLAPSED_SHARE] = float(collapsed.mean())
    row[COLLAPSES] = grokking.count_collapses(trajectory[ACCURACY], rules.grok_accuracy)
    if not collapsed.all():
        row[STEADY] = grokking.average(grokking.tail(trajectory["htc"], rules)[~collapsed], rules)
    row |= _earlier(trajectory, trajectories.condition)
    fit_step, generalise_step = grokking.milestones(trajectory, rules)
    return row | {
        "fit_step": fit_step,
        "generalise_step": generalise_step,
        "grok_step": grokking.grok_step(trajectory, rules),
        "phase": grokking.phase(trajectory, rules),
    }


def _earlier(trajectory: grokking.Trajectory, condition: Condition) -> dict[str, float]:
    """Return the columns that describe a seed before the end of its training.

    They hold what shorter runs would have measured, HTC just before the last logs (`htc_previous`),
    and the median HTC between memorising and generalising (`htc_plateau`).
    """
    steps = trajectory["step"]
    htc = trajectory["htc"]
    rules = condition.rules
    last = condition.training.max_steps
    parts = {cut.column("htc"): htc[steps <= cut.share * last] for cut in CUTS}
    parts |= {
        HALF.column(name): values[steps <= HALF.share * last]
        for name, values in trajectory.items()
        if name != "step"
    }
    for cut in DOUBLINGS:
        parts[cut.column(ACCURACY)] = trajectory[ACCURACY][steps <= cut.share * last]
    parts["htc_previous"] = htc[: -rules.tail_length(len(htc))]
    result = {name: grokking.final_value(part, rules) for name, part in parts.items() if len(part)}
    memorised, generalised = grokking.milestones(trajectory, rules)
    plateau = htc[(steps >= (memorised or math.inf)) & (steps < (generalised or math.inf))]
    if len(plateau):
        result["htc_plateau"] = float(np.median(plateau))
    return result


def _mean_curves(trajectories: Trajectories, seeds: int) -> dict[str, list[float]]:
    """Return the means and the bands of the seeds that are not left out, at some of the steps.

    A seed that stopped early keeps its last value.
    """
    left_out = SeedState.DIVERGED, SeedState.FAILED_START
    kept = np.flatnonzero(~np.isin(trajectories.state[:seeds], left_out))
    if not len(kept):
        return {name: [] for name in ("step", *CURVES)}
    steps = trajectories.steps
    points = bands.points(len(steps), _CURVE_POINTS)
    curves = {"step": steps[points].tolist()}
    for name in _AVERAGED:
        curves[name] = bands.at_points(trajectories, name, kept, points).mean(axis=0).tolist()
    for name, values in bands.percentiles(trajectories, bands.USUAL, kept, points).items():
        curves[name] = [float(f"{value:.4g}") for value in values]
    return curves
