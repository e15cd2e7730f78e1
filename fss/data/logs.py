"""Reading the logs of chosen conditions, finished or still training, as curves or as one table."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from fss.data import bands
from fss.data.bands import Curve
from fss.data.columns import folded
from fss.data.selection import HOW_TO_NARROW, Chosen
from observables import spectrum
from observables.column_names import SPECTRAL
from observables.store import condition_file, fresh, kept_results, layout
from observables.support import amounts
from observables.support.errors import UserError
from observables.trajectory import SeedState, Trajectories

MOST_CURVES = 200
MOST_POINTS = 2_000


def observables_of(chosen: Sequence[Chosen], asked: Sequence[str] | None) -> list[str]:
    """Return the observables that were asked for, or by default all that are logged.

    Raises `UserError` if no chosen condition has one of them.
    """
    logged = dict.fromkeys(name for choice in chosen for name in choice.entry.condition.scalars)
    if not asked:
        return list(logged)
    known = {folded(name): name for name in (*logged, *SPECTRAL)}
    for name in asked:
        if folded(name) not in known:
            raise UserError(f"{name!r} is not logged here; choose from {', '.join(known.values())}")
    return list(dict.fromkeys(known[folded(name)] for name in asked))


@fresh.listing_once()
def with_files(root: Path, chosen: Sequence[Chosen]) -> list[Chosen]:
    """Return the conditions that have saved some logs. Raises `UserError` if none has."""
    stored = [choice for choice in chosen if _has_file(root, choice)]
    if not stored:
        condition_file.existing(root, chosen[0].entry.condition)
    return stored


def _has_file(root: Path, choice: Chosen) -> bool:
    return fresh.exists(layout.condition(root, choice.entry.condition))


def count_by_seed(root: Path, choice: Chosen, seeds: int | None) -> np.ndarray:
    """Return the number of logs of each of a condition's first seeds."""
    condition = choice.entry.condition
    counts = condition_file.read_log_counts(layout.condition(root, condition), condition)
    return counts[: _seeds_of(choice, seeds)]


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


@fresh.listing_once()
def curves(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None
) -> list[Curve]:
    """Return a curve for each condition that has logs, from its file or else from kept results."""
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
        if choice.entry in lost:
            columns = kept.get(condition.key, {}).get("curves", {})
        else:
            run = read(root, choice, names, seeds)
            started = np.flatnonzero((run.logs > 0) & (run.state != SeedState.FAILED_START))
            points = bands.points(run.logs[started].max(initial=0), MOST_POINTS)
            columns = {"step": run.steps[points]}
            if len(points):
                columns |= bands.percentiles(run, names, started, points)
        table = pd.DataFrame(columns)
        if len(table):
            result.append(Curve(choice.coordinates, table, condition.changed_settings))
    if not result:
        raise UserError("no such condition has saved a log yet; see `python -m hpc.status`")
    return result


def tidy(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None, max_gb: float
) -> pd.DataFrame:
    """Return a row for each condition, seed and log. Raises `UserError` if that is too large."""
    chosen = with_files(root, chosen)
    log_counts = [count_by_seed(root, choice, seeds) for choice in chosen]
    keys = pd.DataFrame([choice.coordinates for choice in chosen])
    keys = keys.astype(dict.fromkeys(keys.select_dtypes(exclude="number"), "category"))
    row_counts = np.array([by_seed.sum() for by_seed in log_counts])
    total = row_counts.sum()
    numeric_keys = keys.select_dtypes("number").shape[1]
    _check_fits(total, len(names) + 2 + numeric_keys, max_gb)

    # The columns are filled in place, since joining parts would take twice the memory.
    values = {name: np.empty(total) for name in names}
    places = {name: np.empty(total, np.int64) for name in ("seed", "step")}
    for choice, by_seed, end in zip(chosen, log_counts, row_counts.cumsum(), strict=True):
        run = read(root, choice, names, seeds)
        # A task may have saved more logs since they were counted.
        seed, log = np.nonzero(np.arange(len(run.steps)) < by_seed[:, None])
        rows = slice(end - by_seed.sum(), end)
        places["seed"][rows] = seed
        places["step"][rows] = run.steps[log]
        for name in names:
            values[name][rows] = run.values[name][seed, log]
    repeated = {name: column.array.repeat(row_counts) for name, column in keys.items()}
    return pd.DataFrame(repeated | places | values, copy=False)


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
