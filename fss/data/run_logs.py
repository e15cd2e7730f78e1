"""Anyone's histories as numbers: which runs there are, and what each one logged.

Text is converted part by part, because ten million rows of it would not fit in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.data import column_roles, coordinates, table_numbers
from fss.data.column_roles import CLOCKS
from fss.data.columns import Columns, Reading
from fss.data.coordinates import Coordinates
from fss.data.table_files import Part, TableFiles
from fss.data.traces import Traces
from observables.support import cores
from observables.support.amounts import counted
from observables.support.errors import UserError

ROW = "row"
"""As the column of times, this numbers the rows of a log that has no column by that name."""
MAX_RUNS = 200_000

_FILES_AT_ONCE = 100
_WHOLE_RUN = 0.9
"""A restart repeats some of a run's times. More than this share of them is another run."""
_SUMMARY_SHARE = 0.1
"""A row without a time sums up its run. More than this share of them means a wrong column."""
_MOST_LABELS = 12
_RUN_NAME = "name of the run"
_PLACE = "place of the run"
"""Two columns that are added to a run's first rows. No table's own can have a space."""


@dataclass(frozen=True)
class Request:
    """What to take from each part of a table of histories."""

    columns: Columns
    reading: Reading
    time: str
    observables: Sequence[str]
    """The columns whose logs are kept. The first is the value."""


@dataclass(frozen=True)
class RunLogs:
    """A table of histories.

    Attributes:
        runs: A row for each run, in the order of grid, size, control, start and seed.
        traces: The logs of each observable.
        notes: Sentences on what was assumed in reading them.
    """

    runs: Coordinates
    traces: dict[str, Traces]
    notes: tuple[str, ...]


class _Numbers(NamedTuple):
    """One part's rows, with a value in at least one observable."""

    first_rows: pd.DataFrame
    """The text of the rows at each run's earliest time, with the run's number in `_PLACE`."""
    logs: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]
    """For each observable, the run's number in this part, the time and the value of each log."""


def read(files: TableFiles, request: Request) -> RunLogs:
    files.check_size()
    paths = files.files
    batches = [paths[at : at + _FILES_AT_ONCE] for at in range(0, len(paths), _FILES_AT_ONCE)]
    calls = [(files, batch, request) for batch in batches]
    converted = cores.map_over(_read_batch, calls, most=min(len(calls), 4))
    parts = [part for batch in converted for _, part in batch if part]
    names = {name for batch in converted for name, _ in batch}
    logged = {name for batch in converted for name, part in batch if part}
    del converted
    return _assemble(parts, request, empty_runs=len(names - logged))


def of_part(part: Part, request: Request) -> RunLogs:
    converted = _convert(part, request)
    return _assemble([converted] if converted else [], request)


def _read_batch(
    files: TableFiles, paths: Sequence[Path], request: Request
) -> list[tuple[str, _Numbers | None]]:
    """Convert each part of these files, and give it with the name of its run."""
    converted = []
    for part in files.parts(paths, as_logs=True):
        try:
            converted.append((part.run, _convert(part, request)))
        except UserError as error:
            raise UserError(f"{part.source}: {error}") from error
    return converted


def _convert(part: Part, request: Request) -> _Numbers | None:
    """Convert a part, or return None if it has no logs. An empty or infinite entry is no log."""
    rows = part.rows
    names = [name for name in request.observables if name in rows]
    if not names:
        return None
    if request.time == ROW and ROW not in rows:
        rows = rows.assign(**{ROW: np.arange(1, len(rows) + 1)})
    if request.time not in rows and len(rows) == 1:  # It sums up its run.
        return None
    optional = [request.time, *names]
    numbers = table_numbers.numbers(rows, optional, optional, times=names)
    times = numbers[request.time].to_numpy()
    is_logged = {name: _is_logged(name, numbers[name].to_numpy()) for name in names}
    has_log = np.any(list(is_logged.values()), axis=0)
    untimed = rows.index[is_logged[names[0]] & np.isnan(times)]
    if len(untimed) > 1 + _SUMMARY_SHARE * is_logged[names[0]].sum():
        raise UserError(f"row {untimed[0]} has no {request.time}; name another --time-column")
    has_log &= times > 0  # The analysis is in ln(time).
    if not has_log.any():
        return None

    places = _places(rows, request)
    earliest = np.full(places.max() + 1, np.inf)
    np.minimum.at(earliest, places[has_log], times[has_log])
    is_first = has_log & (times == earliest[places])
    added = {_RUN_NAME: part.run, _PLACE: places[is_first]}
    first_rows = part.located(rows[is_first]).assign(**added)
    logs = {}
    for name in names:
        kept = is_logged[name] & has_log
        logs[name] = (places[kept], times[kept], numbers[name].to_numpy()[kept])
    return _Numbers(first_rows, logs)


def _is_logged(name: str, values: np.ndarray) -> np.ndarray:
    """Some write an accuracy of −1 at the steps at which they did not measure it."""
    return np.isfinite(values) & ~((values == -1) & column_roles.is_accuracy(name))


def _places(rows: pd.DataFrame, request: Request) -> np.ndarray:
    """Number the runs of one part, by the text of the columns that identify a run."""
    size, control, seed, _ = request.columns.names
    reading = request.reading
    keys = [name for name in (*reading.by, size, control, reading.start, seed) if name in rows]
    if not keys:
        return np.zeros(len(rows), np.int32)
    if reading.start and seed not in rows:  # A simulation's samples are numbered at each time.
        numbered = rows.groupby([*keys, request.time], dropna=False).cumcount()
        return _groups(rows, [*keys, numbered])
    return _groups(rows, keys)


def _groups(rows: pd.DataFrame, keys: list[str | pd.Series]) -> np.ndarray:
    return rows.groupby(keys, sort=False, dropna=False, observed=True).ngroup().to_numpy(np.int32)


def _assemble(parts: list[_Numbers], request: Request, empty_runs: int = 0) -> RunLogs:
    """Join the parts. It takes their logs from them, to free the memory."""
    value = request.observables[0]
    if not any(len(part.logs[value][0]) for part in parts if value in part.logs):
        raise UserError(f"no row has a {value} at a {request.time} above 0")
    first_rows = pd.concat([part.first_rows for part in parts])
    text = first_rows.drop(columns=[_RUN_NAME, _PLACE])
    located = coordinates.of_rows(text, request.columns, request.reading, needs_axes=False)
    rows = located.rows
    if "seed" not in rows:
        rows["seed"] = _numbered_runs(first_rows, rows, request)
    run_of_row = rows.groupby(list(rows)).ngroup().to_numpy(np.int32)
    _, first_of_run = np.unique(run_of_row, return_index=True)
    runs = rows.iloc[first_of_run]
    if len(runs) > MAX_RUNS:
        raise UserError(f"{len(runs):,} runs are over the limit of {MAX_RUNS:,}")

    runs_by_place = []
    ends = np.cumsum([len(part.first_rows) for part in parts])
    for part, end in zip(parts, ends, strict=True):
        places = part.first_rows[_PLACE].to_numpy()
        by_place = np.zeros(places.max() + 1, np.int32)
        by_place[places] = run_of_row[end - len(places) : end]
        runs_by_place.append(by_place)

    traces = {}
    notes = _pooled_note(text.iloc[first_of_run], runs, request)
    for name in request.observables:
        logs = [
            (by_place, *part.logs.pop(name))
            for by_place, part in zip(runs_by_place, parts, strict=True)
            if name in part.logs
        ]
        if logs:
            traces[name], repeats = _sorted_traces(len(runs), logs)
        if name == value and repeats.any():
            _check_restarts(repeats, traces[name], text, run_of_row, request)
            notes.append(
                f"In {counted(len(repeats.nonzero()[0]), 'run')} a {request.time} is logged twice "
                "with different values, as after a restart. The later row counts. If those are "
                "separate runs, give --seed-column, or {seed} in --pattern."
            )
    if unlogged := empty_runs + int(np.isnan(traces[value].ends).sum()):
        notes.append(f"The table leaves out {counted(unlogged, 'run')} with no {value}.")
    return RunLogs(located._replace(rows=runs.reset_index(drop=True)), traces, tuple(notes))


def _numbered_runs(first_rows: pd.DataFrame, cells: pd.DataFrame, request: Request) -> np.ndarray:
    """Give seeds to a table that has none, by numbering the runs' names in each cell."""
    numbers = pd.factorize(first_rows[_RUN_NAME])[0]
    if request.reading.start:
        numbers = numbers * len(cells) + first_rows[_PLACE].to_numpy()
    by_cell = pd.Series(numbers).groupby([cells[name].to_numpy() for name in cells])
    return by_cell.rank("dense").to_numpy() - 1


def _sorted_traces(
    runs: int, logs: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]
) -> tuple[Traces, np.ndarray]:
    """Sort one observable's logs, and keep the last that was written at each time.

    Also return how many of each run's times are repeated, or 0 if all its repeats agree. A run
    that began again and ended sooner counts as repeated in full, since it continues nothing.
    """
    run = np.concatenate([by_place[places] for by_place, places, _, _ in logs])
    time = np.concatenate([times for _, _, times, _ in logs])
    value = np.concatenate([values for *_, values in logs])
    logs.clear()
    order = np.lexsort((time, run))
    run = run[order]
    time = time[order]
    value = value[order]
    replaced = np.flatnonzero((run[1:] == run[:-1]) & (time[1:] == time[:-1]))
    if not len(replaced):
        return Traces(runs, run, time, value), np.zeros(runs, int)
    differs = ~np.isclose(value[replaced], value[replaced + 1], rtol=1e-6, atol=0)
    is_last_repeat = ~np.isin(replaced + 1, replaced)
    repeats = np.bincount(run[replaced[is_last_repeat]], minlength=runs)
    firsts = replaced[is_last_repeat]
    firsts = firsts[time[firsts] == time[np.searchsorted(run, run[firsts])]]
    lasts = np.searchsorted(run, run[firsts], "right") - 1
    repeats[run[firsts[order[lasts] < order[firsts + 1]]]] = len(run)
    repeats[np.bincount(run[replaced[differs]], minlength=runs) == 0] = 0
    kept = [np.delete(column, replaced) for column in (run, time, value)]
    return Traces(runs, *kept), repeats


def _check_restarts(
    repeats: np.ndarray,
    traces: Traces,
    text: pd.DataFrame,
    run_of_row: np.ndarray,
    request: Request,
) -> None:
    """Raise `UserError` if repeated times are not restarts, but several runs that look like one."""
    counts = np.bincount(traces.run, minlength=traces.runs)
    times = table_numbers.parse(text[request.time])
    for run in np.flatnonzero(repeats):
        is_of_run = run_of_row == run
        first_rows = text[is_of_run & (times == times[is_of_run].min())]
        labels = first_rows.drop(columns=[*request.observables, *CLOCKS], errors="ignore")
        differing = table_numbers.labels_that_differ(labels)
        if not differing and repeats[run] <= _WHOLE_RUN * counts[run]:
            continue
        rows = " and ".join(text.index[is_of_run][:2])
        cure = table_numbers.how_to_tell_apart(differing)
        if not differing:
            cure = (
                "Keep one, or tell them apart with --seed-column, a finer --time-column, or a "
                "field of --pattern"
            )
        raise UserError(
            f"two histories have the same size, control and seed, from rows {rows}. {cure}"
        )


def _pooled_note(text: pd.DataFrame, runs: pd.DataFrame, request: Request) -> list[str]:
    """Say so if a cell pools runs that may be of several conditions. `text` has a row for each."""
    size, control, seed, _ = request.columns.names
    cells = [runs[name].to_numpy() for name in ("grid", "size", "control")]
    used = [size, control, seed, request.time, *request.reading.names, *request.observables]
    others = text.drop(columns=[*used, *CLOCKS], errors="ignore")
    for name in table_numbers.labels_that_differ(others):
        entries = table_numbers.as_text(others[name])
        is_label = 2 * entries.nunique() <= len(entries) and entries.nunique() <= _MOST_LABELS
        if is_label and entries.groupby(cells).nunique().max() > 1:
            return [f"Runs that differ in {name} are pooled; --by {name} would keep them apart."]
    if len(runs) > 1 and not (request.reading.by or size in text or control in text):
        return [
            "No size, control or --by is named, so all runs count as seeds of one condition. Name "
            "them with --size-column and --control-column, or with --pattern."
        ]
    return []
