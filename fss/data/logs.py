"""Reading the logs of chosen conditions, finished or still training, as curves or as one table."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from fss.data import bands
from fss.data.selection import HOW_TO_NARROW, Chosen
from observables import spectrum
from observables.column_names import SPECTRAL
from observables.store import condition_file, fresh, kept_results, layout
from observables.support import amounts
from observables.support.errors import UserError
from observables.trajectory import SeedState, Trajectories

MOST_CURVES = 200
_MOST_POINTS = 2_000


@dataclass(frozen=True)
class Curve:
    """One condition's logs as a figure draws them."""

    coordinates: dict[str, Any]
    """The columns that name the condition in a sweep's tables."""
    table: pd.DataFrame
    """A row for each `step`, with the columns of `bands.of`. Old results have only the means."""
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Its settings that differ from the protocol's."""


def observables_of(chosen: Sequence[Chosen], asked: Sequence[str] | None) -> list[str]:
    """Return the observables that were asked for, or by default all that are logged.

    Raises `UserError` if no chosen condition has one of them.
    """
    logged = list(dict.fromkeys(name for x in chosen for name in x.entry.condition.scalars))
    known = {name.casefold(): name for name in (*logged, *SPECTRAL)}
    if unknown := [name for name in asked or () if name.casefold() not in known]:
        raise UserError(
            f"{unknown[0]!r} is not logged here; choose from {', '.join(known.values())}"
        )
    return list(dict.fromkeys(known[name.casefold()] for name in asked)) if asked else logged


@fresh.listing_once()
def with_files(root: Path, chosen: Sequence[Chosen]) -> list[Chosen]:
    """Return the conditions that have saved some logs. Raises `UserError` if none has."""
    stored = [x for x in chosen if fresh.exists(layout.condition(root, x.entry.condition))]
    if not stored:
        condition_file.existing(root, chosen[0].entry.condition)
    return stored


def seeds_of(each: Chosen, most: int | None) -> int:
    if most is not None and most < 1:
        raise UserError("the number of seeds must be at least 1")
    return min(each.entry.seeds, most or each.entry.seeds)


def read(root: Path, each: Chosen, names: Sequence[str], seeds: int | None) -> Trajectories:
    """Load these observables of a condition's first seeds. One that it lacks is all NaN."""
    condition, count = each.entry.condition, seeds_of(each, seeds)
    needs_spectra = bool(set(names) & set(SPECTRAL)) and condition.observables.spectrum
    reader = condition_file.read_trajectories if needs_spectra else condition_file.read_scalars
    run = reader(layout.condition(root, condition), condition)
    if needs_spectra:
        of_seeds = [spectrum.spectral_summaries(x) for x in run.values["spectrum"][:count]]
        run.values |= {name: np.stack([x[name] for x in of_seeds]) for name in SPECTRAL}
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
    lost = [x.entry for x in chosen if not fresh.exists(layout.condition(root, x.entry.condition))]
    kept, result = kept_results.find(root, lost), []
    for each in chosen:
        condition = each.entry.condition
        if each.entry in lost:
            columns = kept.get(condition.key, {}).get("curves", {})
        else:
            run = read(root, each, names, seeds)
            started = np.flatnonzero((run.logs > 0) & (run.state != SeedState.FAILED_START))
            points = bands.points(run.logs[started].max(initial=0), _MOST_POINTS)
            columns = {"step": run.steps[points]}
            columns |= bands.of(run, names, started, points) if len(points) else {}
        if len(table := pd.DataFrame(columns)):
            result.append(Curve(each.coordinates, table, condition.changed_settings))
    if not result:
        raise UserError("no such condition has saved a log yet; see `python -m hpc.status`")
    return result


def tidy(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None, max_gb: float
) -> pd.DataFrame:
    """Return a row for each condition, seed and log. Raises `UserError` if that is too large."""
    chosen = with_files(root, chosen)
    logs = [
        condition_file.read_log_counts(layout.condition(root, c := x.entry.condition), c)[
            : seeds_of(x, seeds)
        ]
        for x in chosen
    ]
    keys = pd.DataFrame([each.coordinates for each in chosen])
    keys = keys.astype(dict.fromkeys(keys.select_dtypes(exclude="number"), "category"))
    counts = np.array([each.sum() for each in logs])
    _check_fits(counts.sum(), len(names) + 2 + keys.select_dtypes("number").shape[1], max_gb)
    values = {name: np.empty(counts.sum()) for name in names}
    places = {name: np.empty(counts.sum(), np.int64) for name in ("seed", "step")}
    for each, own, end, count in zip(chosen, logs, counts.cumsum(), counts, strict=True):
        # A task may have saved more logs since they were counted.
        run, rows = read(root, each, names, seeds), slice(end - count, end)
        seed, log = np.nonzero(np.arange(len(run.steps)) < own[:, None])
        places["seed"][rows], places["step"][rows] = seed, run.steps[log]
        for name in names:
            values[name][rows] = run.values[name][seed, log]
    repeated = {name: column.array.repeat(counts) for name, column in keys.items()}
    return pd.DataFrame(repeated | places | values, copy=False)


def _check_fits(rows: int, numbers_per_row: int, max_gb: float) -> None:
    size, free = rows * (8 * numbers_per_row + 4), psutil.virtual_memory().available
    if size > min(max_gb * 1e9, free):
        limit = (
            f"max_gb = {max_gb:g}" if size <= free else f"the {amounts.size(free)} that are free"
        )
        raise UserError(
            f"these {rows:,} logs would take {amounts.size(size)} of memory, which is more than "
            f"{limit}; narrow them with primes=, fractions=, operations=, seeds= or observables="
        )
