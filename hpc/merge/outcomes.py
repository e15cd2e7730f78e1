"""Telling whether two stores hold the same runs of a condition's finished seeds.

One seed of one condition can end differently on two machines, since they round differently.
"""

import math
from pathlib import Path

import numpy as np

from observables import grokking
from observables.experiment.condition import Condition
from observables.store import condition_file, fresh, kept_results, layout
from observables.store.kept_results import Summary
from observables.trajectory import SeedState, Trajectories

Outcomes = dict[int, tuple[int, float]]
"""The steps and the final held-out loss of each finished seed. The loss is NaN if it has none."""


def from_run(run: Trajectories) -> Outcomes:
    outcomes = {}
    for seed in np.flatnonzero(run.state != SeedState.UNFINISHED).tolist():
        logs = run.of_seed(seed)
        loss = grokking.final_value(logs["test_loss"], run.condition.rules)
        outcomes[seed] = (int(logs["step"][-1]), loss)
    return outcomes


def from_summary(summary: Summary) -> Outcomes:
    return {
        row["seed"]: (int(row["steps"]), float(row.get("test_loss", math.nan)))
        for row in summary["seeds"]
    }


def differing(first: Outcomes, second: Outcomes) -> list[int]:
    """List the seeds that are finished in both, and ended differently."""
    seeds = []
    for seed in sorted(first.keys() & second.keys()):
        steps, loss = first[seed]
        other_steps, other_loss = second[seed]
        if steps != other_steps or abs(loss - other_loss) > 1e-9 * abs(loss):
            seeds.append(seed)
    return seeds


def disagreement(seeds: list[int]) -> str:
    return (
        f"it was trained in both places, and {len(seeds)} of its seeds ended differently, as seed "
        f"{seeds[0]} did; the results here are kept"
    )


class Stored:
    """The outcomes that a root already holds, in its files or in any sweep's kept results."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._kept = [kept_results.read(root, sweep) for sweep in layout.sweep_names(root)]

    def read(self, condition: Condition) -> Outcomes:
        """Return a condition's outcomes. Raises `UserError` if its file here is damaged."""
        outcomes: Outcomes = {}
        for summaries in self._kept:
            if condition.key in summaries:
                outcomes |= from_summary(summaries[condition.key])
        path = layout.condition(self._root, condition)
        if fresh.exists(path):
            outcomes |= from_run(condition_file.read_scalars(path, condition))
        return outcomes
