"""Reading the logs of chosen conditions, finished or still training, as curves or as one table.

What `hpc.measure` worked out afterwards comes with them, at its own steps.
"""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from fss.data import bands
from fss.data.bands import Curve
from fss.data.columns import folded
from fss.data.selection import HOW_TO_NARROW, Chosen
from observables import spectrum
from observables.column_names import SPECTRAL
from observables.store import condition_file, fresh, kept_results, layout, measurement_files
from observables.support import amounts
from observables.support.errors import UserError
from observables.trajectory import MAX_ARRAY_BYTES, Measurements, SeedState, Trajectories

MOST_CURVES = 200
MOST_POINTS = 2_000


class Rows(NamedTuple):
    """One condition's values, in the order of seed and step."""

    seed: np.ndarray
    step: np.ndarray
    values: dict[str, np.ndarray]


@fresh.listing_once()
def observables_of(root: Path, chosen: Sequence[Chosen], asked: Sequence[str] | None) -> list[str]:
    """Return the observables that were asked for, or by default all the numbers that are logged.

    Raises `UserError` if no chosen condition has one of them, or if it is an array.
    """
    logged = dict.fromkeys(name for choice in chosen for name in choice.entry.condition.scalars)
    arrays = {name for choice in chosen for name in _logged_arrays(root, choice)}
    if not asked:
        return [name for name in logged if name not in arrays]
    sweeps = dict.fromkeys(choice.sweep for choice in chosen)
    later = [name for sweep in sweeps for name in measurement_files.names(root, sweep)]
    known = {folded(name): name for name in (*later, *logged, *SPECTRAL)}
    for name in asked:
        if folded(name) not in known:
            raise UserError(f"{name!r} is not logged here; choose from {', '.join(known.values())}")
        if known[folded(name)] in arrays:
            raise _is_an_array(known[folded(name)])
    return list(dict.fromkeys(known[folded(name)] for name in asked))


def _logged_arrays(root: Path, choice: Chosen) -> list[str]:
    condition = choice.entry.condition
    if not (condition.observables.custom and _has_file(root, choice)):
        return []
    return condition_file.read_array_names(layout.condition(root, condition), condition)


def _is_an_array(name: str) -> UserError:
    return UserError(
        f"{name} is an array, and tables and curves take only numbers; load it with "
        f'fss.load_trajectories(...).values["{name}"]'
    )


def _measured(
    root: Path, choice: Chosen, names: Sequence[str], seeds: int
) -> dict[str, Measurements]:
    """Load those of these observables that `hpc.measure` has worked out, for the first seeds."""
    by_name = {}
    for name in names:
        if rows := measurement_files.read(root, choice.sweep, name, choice.entry.condition.key):
            by_name[name] = rows.take(rows.seed < seeds)
    return by_name


def _measured_numbers(
    root: Path, choice: Chosen, names: Sequence[str], seeds: int | None
) -> dict[str, Measurements]:
    by_name = _measured(root, choice, names, _seeds_of(choice, seeds))
    for name, rows in by_name.items():
        if rows.values.ndim > 1:
            raise _is_an_array(name)
    return by_name


def _needs_logs(root: Path, choice: Chosen, names: Sequence[str]) -> bool:
    """Tell whether any of these observables comes from the condition's own file."""
    later = set(measurement_files.names(root, choice.sweep))
    return not later.difference(choice.entry.condition.scalars).issuperset(names)


def read_everything(root: Path, choice: Chosen) -> Trajectories:
    """Load a condition's file, and put what was measured later beside the logs of its steps."""
    condition = choice.entry.condition
    run = condition_file.read_trajectories(condition_file.existing(root, condition), condition)
    names = measurement_files.names(root, choice.sweep)
    run.measured = _measured(root, choice, names, len(run.logs))
    for name, rows in run.measured.items():
        shape = (len(run.logs), len(run.steps), *rows.values.shape[1:])
        if rows.values.itemsize * math.prod(shape) > MAX_ARRAY_BYTES:
            message = (
                f'{name} is too large to pad to every log, so it is only in .measured["{name}"]'
            )
            warnings.warn(message, stacklevel=3)
            continue
        at_logs = rows.take(np.isin(rows.step, run.steps))
        run.values[name] = np.full(shape, np.nan)
        run.values[name][at_logs.seed, np.searchsorted(run.steps, at_logs.step)] = at_logs.values
    return run


@fresh.listing_once()
def with_values(root: Path, chosen: Sequence[Chosen], names: Sequence[str]) -> list[Chosen]:
    """Return the conditions that have a file, or measurements. Raises `UserError` if none has."""
    stored = [
        choice for choice in chosen if _has_file(root, choice) or _is_measured(root, choice, names)
    ]
    if not stored:
        condition_file.existing(root, chosen[0].entry.condition)
    return stored


def _is_measured(root: Path, choice: Chosen, names: Sequence[str]) -> bool:
    key = choice.entry.condition.key
    return any(fresh.exists(layout.measurements(root, choice.sweep, name, key)) for name in names)


def _has_file(root: Path, choice: Chosen) -> bool:
    return fresh.exists(layout.condition(root, choice.entry.condition))


def count_rows(root: Path, choice: Chosen, names: Sequence[str], seeds: int | None) -> int:
    """Return the most rows that `read_rows` gives, without reading the logs."""
    condition = choice.entry.condition
    count = sum(len(rows.step) for rows in _measured_numbers(root, choice, names, seeds).values())
    if _needs_logs(root, choice, names) and _has_file(root, choice):
        by_seed = condition_file.read_log_counts(layout.condition(root, condition), condition)
        count += by_seed[: _seeds_of(choice, seeds)].sum()
    return int(count)


def _seeds_of(choice: Chosen, most: int | None) -> int:
    if most is not None and most < 1:
        raise UserError("the number of seeds must be at least 1")
    return min(choice.entry.seeds, most or choice.entry.seeds)


def read(root: Path, choice: Chosen, names: Sequence[str], seeds: int | None) -> Trajectories:
    """Load these observables of a condition's first seeds. One that it lacks is all NaN."""
    condition = choice.entry.condition
    count = _seeds_of(choice, seeds)
    needs_spectra = bool(set(names) & set(SPECTRAL)) and condition.observables.spectrum
    reader = condition_file.read_trajectories if needs_spectra else condition_file.read_scalars
    run = reader(layout.condition(root, condition), condition)
    if needs_spectra:
        by_seed = list(map(spectrum.spectral_summaries, run.values["spectrum"][:count]))
        for name in SPECTRAL:
            run.values[name] = np.stack([summaries[name] for summaries in by_seed])
    absent = np.full((len(run.logs), len(run.steps)), np.nan)
    values = {name: run.values.get(name, absent)[:count] for name in names}
    return Trajectories(condition, values, run.logs[:count], run.state[:count])


def read_rows(root: Path, choice: Chosen, names: Sequence[str], seeds: int | None) -> Rows:
    """Return a row for each seed and step at which these observables were logged or measured."""
    parts = [
        Rows(rows.seed, rows.step, {name: rows.values})
        for name, rows in _measured_numbers(root, choice, names, seeds).items()
    ]
    if _needs_logs(root, choice, names) and _has_file(root, choice):
        run = read(root, choice, names, seeds)
        seed, log = np.nonzero(np.arange(len(run.steps)) < run.logs[:, None])
        logged = Rows(seed, run.steps[log], {name: run.values[name][seed, log] for name in names})
        parts.insert(0, logged)
    # One number for each seed and step, in their order, makes the outer join a search.
    span = choice.entry.condition.training.max_steps + 1
    places = [part.seed * span + part.step for part in parts]
    union = np.unique(np.concatenate([np.empty(0, np.int64), *places]))
    values = {name: np.full(len(union), np.nan) for name in names}
    for part, of_part in zip(parts, places, strict=True):
        rows = np.searchsorted(union, of_part)
        for name, column in part.values.items():
            values[name][rows] = column
    return Rows(union // span, union % span, values)


@fresh.listing_once()
def curves(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None
) -> list[Curve]:
    """Return a curve for each condition that has logs, from its file or else from kept results.

    An observable that was measured later has other steps, and so a curve of its own.
    """
    if len(chosen) > MOST_CURVES:
        raise UserError(
            f"{len(chosen):,} conditions are too many for one figure, which takes {MOST_CURVES}; "
            f"narrow them with {HOW_TO_NARROW}"
        )
    lost = [choice.entry for choice in chosen if not _has_file(root, choice)]
    kept = kept_results.find(root, lost)
    result = []
    for choice in chosen:
        condition = choice.entry.condition
        if not _needs_logs(root, choice, names):
            columns = {}
        elif choice.entry in lost:
            columns = kept.get(condition.key, {}).get("curves", {})
        else:
            run = read(root, choice, names, seeds)
            started = np.flatnonzero((run.logs > 0) & (run.state != SeedState.FAILED_START))
            points = bands.points(run.logs[started].max(initial=0), MOST_POINTS)
            columns = {"step": run.steps[points]}
            if len(points):
                columns |= bands.percentiles(run, names, started, points)
        later = _measured_numbers(root, choice, names, seeds)
        of_later = [bands.measured_band(name, rows) for name, rows in later.items()]
        for table in map(pd.DataFrame, [columns, *of_later]):
            if len(table):
                result.append(Curve(choice.coordinates, table, condition.changed_settings))
    if not result and not any(_needs_logs(root, choice, names) for choice in chosen):
        raise UserError(f"{names[0]} has not been measured in these conditions; run hpc.measure")
    if not result:
        raise UserError("no such condition has saved a log yet; see `python -m hpc.status`")
    return result


@fresh.listing_once()
def tidy(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None, max_gb: float
) -> pd.DataFrame:
    """Return a row for each condition, seed and log. Raises `UserError` if that is too large."""
    chosen = with_values(root, chosen, names)
    keys = pd.DataFrame([choice.coordinates for choice in chosen])
    keys = keys.astype(dict.fromkeys(keys.select_dtypes(exclude="number"), "category"))
    total = sum(count_rows(root, choice, names, seeds) for choice in chosen)
    numeric_keys = keys.select_dtypes("number").shape[1]
    _check_fits(total, len(names) + 2 + numeric_keys, max_gb)

    # The columns are filled in place, since joining parts would take twice the memory.
    columns: dict[str, np.ndarray] = {name: np.empty(total, np.int64) for name in ("seed", "step")}
    columns |= {name: np.empty(total) for name in names}
    row_counts = []
    end = 0
    for choice in chosen:
        rows = read_rows(root, choice, names, seeds)
        start = end
        end += len(rows.step)
        for name, values in ({"seed": rows.seed, "step": rows.step} | rows.values).items():
            if end > len(columns[name]):  # A task has saved more logs since they were counted.
                columns[name] = np.resize(columns[name], end + total // 10)
            columns[name][start:end] = values
        row_counts.append(end - start)
    filled = {name: column[:end] for name, column in columns.items()}
    repeated = {name: column.array.repeat(row_counts) for name, column in keys.items()}
    return pd.DataFrame(repeated | filled, copy=False)


def _check_fits(rows: int, numbers_per_row: int, max_gb: float) -> None:
    size = rows * (8 * numbers_per_row + 4)
    free = psutil.virtual_memory().available
    if size > min(max_gb * 1e9, free):
        limit = (
            f"max_gb = {max_gb:g}" if size <= free else f"the {amounts.size(free)} that are free"
        )
        raise UserError(
            f"these {rows:,} logs would take {amounts.size(size)} of memory, which is more than "
            f"{limit}; narrow them with primes=, fractions=, operations=, seeds= or observables="
        )
