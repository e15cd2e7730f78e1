"""Measuring a user's observables after training, from the weights that were kept."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hpc.sweeps.joining import one_for_each_condition
from hpc.sweeps.own_code import OwnCode
from model import loading
from model.loading import KeptWeights
from model.own.observables import measure_observables
from observables.column_names import is_reserved
from observables.experiment.entry import Entry
from observables.experiment.pointers import Pointer
from observables.store import (
    condition_file,
    fresh,
    layout,
    manifest,
    measured,
    measurement_files,
    user_files,
)
from observables.store.manifest import Manifest
from observables.store.measured import Column
from observables.store.relatives import Relatives
from observables.support.errors import UserError
from observables.trajectory import (
    Measurements,
    SeedState,
    check_array_bytes,
    check_shape,
    join_measurements,
)


class _Work(NamedTuple):
    """What is to be measured in one condition."""

    entry: Entry
    weights: KeptWeights
    places: list[tuple[int, int]]
    """Each seed with each of its steps."""

    @property
    def has_all_ends(self) -> bool:
        """Whether it measures the final weights of every seed, as a table's column needs."""
        ends = {(seed, self.weights.ends.get(seed)) for seed in range(self.entry.seeds)}
        return ends.issubset(self.places)


def measure(
    root: Path, sweep_name: str, functions: list[str], at_snapshots: bool, trust_code: bool
) -> str:
    """Store each function's values on the kept weights, and return a message for the user.

    A function can import the stored copies of the sweep's `files`, and files beside its own.
    After an error, nothing is stored.
    """
    sweep = manifest.read(root, sweep_name)
    pointers = _pin(functions, sweep)
    plan = _plan(root, sweep, at_snapshots)
    stored = {
        pointer.name: measurement_files.read_all(root, sweep.name, pointer.name)
        for pointer in pointers
    }
    places = {key: work.places for key, work in plan.items()}
    blank = {key: [math.nan] * work.entry.seeds for key, work in plan.items() if work.has_all_ends}
    earlier_columns = measured.read(root, sweep.name)
    for pointer in pointers:  # These refuse a name that another function has, before the long work.
        measured.joined(earlier_columns, {pointer.name: Column(pointer.digest, blank)})
        measurement_files.check_replaceable(
            pointer.name, pointer.digest, stored[pointer.name], places
        )

    results = _run(root, plan, pointers, trust_code)
    columns = {
        pointer.name: Column(pointer.digest, _final_numbers(plan, results[pointer.name]))
        for pointer in pointers
    }
    measured.joined(earlier_columns, columns)  # An array cannot replace a column either.
    for name, by_key in results.items():
        for key, new in by_key.items():
            by_key[key] = measurement_files.joined(name, new, stored[name].get(key))
    columns = {name: column for name, column in columns.items() if column.values}
    if columns:
        measured.add(root, sweep.name, columns)
    for name, by_key in results.items():
        for key, measurements in by_key.items():
            measurement_files.write(root, sweep.name, name, key, measurements)
    return _message(sweep, plan, results, list(columns), at_snapshots)


def _pin(functions: list[str], sweep: Manifest) -> list[Pointer]:
    code = OwnCode(Path())
    pointers = [code.pin(text) for text in functions]
    logged = {name.lower() for entry in sweep.entries for name in entry.condition.scalars}
    names = [pointer.name.lower() for pointer in pointers]
    for name in names:
        if is_reserved(name) or name in logged or names.count(name) > 1:
            raise UserError(f"the name {name} is taken; rename the function")
    return pointers


@fresh.listing_once()
def _plan(root: Path, sweep: Manifest, at_snapshots: bool) -> dict[str, _Work]:
    """Choose the seeds and steps to measure, by the condition's key."""
    if at_snapshots and not any(entry.snapshots for entry in sweep.entries):
        raise UserError(
            f"{sweep.name} keeps no snapshots. Leave out --snapshots to measure its final weights, "
            "or train it with `snapshots = [STEP, ...]` in another --root"
        )
    is_ready = _has_file if at_snapshots else _is_finished
    relatives = Relatives(root)
    plan = {}
    for entry in one_for_each_condition(
        [entry for entry in sweep.entries if is_ready(root, entry)]
    ):
        seeds = range(entry.seeds)
        weights = KeptWeights(root, entry, seeds, relatives)
        if at_snapshots:
            places = [
                (seed, step)
                for seed in seeds
                for step in weights.steps_of(seed)
                if step in entry.snapshots or step == weights.ends.get(seed)
            ]
        else:
            places = [(seed, weights.end_of(seed)) for seed in seeds]
        if places:
            plan[entry.condition.key] = _Work(entry, weights, places)
    if not plan:
        lacking = "saved a snapshot" if at_snapshots else "a finished file"
        raise UserError(f"no condition of {sweep.name} has {lacking}")
    return plan


def _has_file(root: Path, entry: Entry) -> bool:
    return fresh.exists(layout.condition(root, entry.condition))


def _is_finished(root: Path, entry: Entry) -> bool:
    path = layout.condition(root, entry.condition)
    return condition_file.read_progress(path, entry.condition, entry.seeds).done


def _run(
    root: Path, plan: dict[str, _Work], pointers: list[Pointer], trust_code: bool
) -> dict[str, dict[str, Measurements]]:
    """Call the functions, and return their values by name and key."""
    results: dict[str, dict[str, Measurements]] = {pointer.name: {} for pointer in pointers}
    bytes_held = dict.fromkeys(results, 0)
    rows_left = sum(len(work.places) for work in plan.values())
    for key, work in plan.items():
        condition = work.entry.condition
        loading.allow_own_class(root, condition, trust_code)
        loading.allow_listed_files(root, condition, trust_code)
        user_files.load(root, condition)
        parts: dict[str, list[Measurements]] = {name: [] for name in results}
        for checkpoint in work.weights.read(work.places):
            seeds = checkpoint.seeds
            steps = np.full_like(seeds, checkpoint.step)
            is_final = [work.weights.ends.get(seed) == checkpoint.step for seed in seeds.tolist()]
            states = np.where(is_final, work.weights.state[seeds], SeedState.UNFINISHED)
            rows_left -= len(seeds)
            by_name = measure_observables(condition, checkpoint, pointers, is_local=True)
            for pointer in pointers:
                name = pointer.name
                values = by_name[name]
                parts[name].append(Measurements(pointer.digest, seeds, steps, states, values))
                check_shape(name, values.shape[1:], parts[name][0].values.shape[1:])
                bytes_held[name] += values.nbytes
                check_array_bytes(name, bytes_held[name] + rows_left * values[0].nbytes)
        for name, by_key in results.items():
            by_key[key] = join_measurements(parts[name])
    return results


def _final_numbers(
    plan: dict[str, _Work], by_key: dict[str, Measurements]
) -> dict[str, list[float]]:
    """Return each seed's value on its final weights, unless the function returns arrays."""
    if _has_arrays(by_key):
        return {}
    return {
        key: rows.values[rows.state != SeedState.UNFINISHED].tolist()
        for key, rows in by_key.items()
        if plan[key].has_all_ends
    }


def _has_arrays(by_key: dict[str, Measurements]) -> bool:
    return any(rows.values.ndim > 1 for rows in by_key.values())


def _message(
    sweep: Manifest,
    plan: dict[str, _Work],
    results: dict[str, dict[str, Measurements]],
    columns: list[str],
    at_snapshots: bool,
) -> str:
    count = sum(entry.condition.key in plan for entry in sweep.entries)
    lines = [f"{', '.join(results)}: measured in {count} of {len(sweep.entries)} conditions."]
    arrays = [name for name, by_key in results.items() if _has_arrays(by_key)]
    numbers = [name for name in results if name not in arrays]
    if columns:
        lines.append(f"To judge one: python -m fss.report {sweep.name} --value-column {columns[0]}")
    if at_snapshots and numbers:
        lines.append(f"To draw one: python -m fss.plot {sweep.name} --observable {numbers[0]}")
    if arrays:
        call = f'fss.load_trajectories("{sweep.name}", p, fraction)'
        lines.append(f'To load an array: {call}.values["{arrays[0]}"]')
    return "\n".join(lines)
