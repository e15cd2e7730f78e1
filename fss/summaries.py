"""From one condition's file to its rows in the tables."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from observables import condition_file, grokking, spectrum
from observables.manifest import Entry
from observables.settings import Condition
from observables.trajectory import SCALARS, SeedState, Trajectories

CUTOFFS = (3, 5, 10)
CUTS = {"htc_quarter": 0.25, "htc_half": 0.5}
SPECTRAL = ("spectral_entropy", "effective_rank", "participation_ratio", "top_mass")
OBSERVABLES = (
    "htc",
    *(name for name in SCALARS if name != "htc"),
    *SPECTRAL,
    *(f"htc_k{k}" for k in CUTOFFS),
    *CUTS,
    "htc_previous",
    "htc_plateau",
)
CURVES = ("train_accuracy", "test_accuracy", "htc", "fourier")
_CURVE_POINTS = 80


def summarise(path: Path, entry: Entry) -> dict[str, Any]:
    """A finished condition's seed rows, mean curves and provenance, as plain JSON values."""
    trajectories, tails = condition_file.read_with_spectrum_tails(path, entry.condition)
    return {
        "seeds": [_seed_row(trajectories, seed, tails[seed]) for seed in range(entry.seeds)],
        "curves": _mean_curves(trajectories, entry.seeds),
        "provenance": condition_file.read_provenance(path, entry.condition),
    }


def _seed_row(trajectories: Trajectories, seed: int, spectra: np.ndarray) -> dict[str, Any]:
    trajectory, rules = trajectories.of_seed(seed), trajectories.condition.observables
    row: dict[str, Any] = {"seed": seed, "steps": int(trajectory["step"][-1])}
    if trajectories.state[seed] == SeedState.DIVERGED:
        return row | {"phase": grokking.DIVERGED}
    row |= {name: grokking.tail_mean(trajectory[name], rules) for name in SCALARS}
    derived = spectrum.spectral_summaries(spectra)
    for k in CUTOFFS:
        if k < spectra.shape[-1]:
            derived[f"htc_k{k}"] = spectrum.head_tail_contrast(spectra, k, rules.htc_eps)
    row |= {name: float(values.mean()) for name, values in derived.items()}
    row |= _earlier_htc(trajectory, trajectories.condition)
    return row | {
        "grok_step": grokking.grok_step(trajectory, rules),
        "phase": grokking.phase(trajectory, rules),
    }


def _earlier_htc(trajectory: grokking.Trajectory, condition: Condition) -> dict[str, float]:
    """HTC as a shorter run would have measured it, and between memorising and generalising."""
    steps, htc, rules = trajectory["step"], trajectory["htc"], condition.observables
    parts = {name: htc[steps <= cut * condition.training.max_steps] for name, cut in CUTS.items()}
    parts["htc_previous"] = htc[: -rules.tail_logs]
    result = {name: grokking.tail_mean(part, rules) for name, part in parts.items() if len(part)}
    memorised, generalised = grokking.milestones(trajectory, rules)
    plateau = htc[(steps >= (memorised or math.inf)) & (steps < (generalised or math.inf))]
    return result | ({"htc_plateau": float(np.median(plateau))} if len(plateau) else {})


def _mean_curves(trajectories: Trajectories, seeds: int) -> dict[str, list[float]]:
    """Means over the seeds that did not diverge. One that stopped early keeps its last value."""
    kept = np.flatnonzero(trajectories.state[:seeds] != SeedState.DIVERGED)
    if not len(kept):
        return {name: [] for name in ("step", *CURVES)}
    steps = trajectories.steps
    points = np.unique(np.linspace(0, len(steps) - 1, _CURVE_POINTS).round().astype(int))
    logs = np.minimum(points, trajectories.logs[kept, None] - 1)
    means = {name: trajectories.values[name][kept[:, None], logs].mean(axis=0) for name in CURVES}
    return {name: values.tolist() for name, values in ({"step": steps[points]} | means).items()}
