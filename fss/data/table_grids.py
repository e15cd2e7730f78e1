"""The making of grids from anyone's table: of samples, of histories, or a seed table."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fss.data import (
    bands,
    censoring,
    column_roles,
    coordinates,
    grid_sources,
    passages,
    run_logs,
    table_curves,
    table_histories,
    table_kinds,
    table_numbers,
)
from fss.data.axes import NAMES
from fss.data.columns import Columns, Reading, plain
from fss.data.coordinates import Point
from fss.data.grids import AXES, Grid
from fss.data.histories import Kind
from fss.data.passages import Passages
from fss.data.run_logs import Request, RunLogs
from fss.data.table_files import Part, TableFiles
from fss.data.traces import Traces
from observables.support.amounts import counted
from observables.support.errors import UserError

_CURVE_POINTS = 200
_MOST_CURVES = 1_000
_TOO_MANY_CURVES = (
    f"logs of over {_MOST_CURVES:,} conditions are not drawn; take fewer with --where"
)


def from_files(files: TableFiles) -> list[Grid]:
    """Read the files as one table, and return its grids. An error's message names the files."""
    with files.named_in_errors():
        if request := request_of(files, ["train_accuracy"]):
            return _checked(_of_logs(run_logs.read(files, request), request, files.name))
        return from_text(files, files.read())


def from_text(files: TableFiles, text: pd.DataFrame) -> list[Grid]:
    """Return the grids of files that hold no histories, given what `files.read` returned."""
    columns = files.columns
    if table_kinds.is_seed_table(list(map(plain, text)), columns):
        text = text.rename(columns=plain)
        columns = Columns(*map(plain, columns.names))
    # A series of samples is often kept without their numbers.
    may_lack_seeds = bool(files.pattern or files.header)
    return _of_text(text, columns, files.reading, may_lack_seeds, files.name)


def from_frame(
    frame: pd.DataFrame,
    columns: Columns,
    reading: Reading,
    may_lack_seeds: bool = False,
    name: str = "",
) -> list[Grid]:
    whole = Part(frame, source="the table", run="", known={})
    if request := table_kinds.request_of(whole, columns, reading):
        request = _with_observables(request, whole.columns, ["train_accuracy"])
        return _checked(_of_logs(run_logs.of_part(whole, request), request, name))
    return _of_text(frame, columns, reading, may_lack_seeds, name)


def request_of(files: TableFiles, usual: Sequence[str] = ()) -> Request | None:
    """Return how to read the files, or None if they hold no histories.

    Besides the value, it asks for those of the `usual` observables that the table has.
    """
    if not (parts := table_kinds.first_parts(files)):
        return None
    request = table_kinds.request_of(parts[-1], files.columns, files.reading)
    names = list(dict.fromkeys(name for part in parts for name in part.columns))
    return _with_observables(request, names, usual) if request else None


def curves(
    files: TableFiles, observables: Sequence[str], most_points: int
) -> tuple[list[bands.Curve], list[str]]:
    """Return each cell's curve of these columns, or else of the usual ones, and any notes."""
    with files.named_in_errors():
        if observables and files.columns.value == Columns.value:
            files = dataclasses.replace(
                files, columns=dataclasses.replace(files.columns, value=observables[0])
            )
        request = request_of(files, () if observables else bands.USUAL)
        if request is None:
            files.read()  # It says why, if there are no rows.
            raise UserError("a curve needs several logs of each run; name their --time-column")
        others = [
            plain(name) for name in observables if plain(name) != plain(request.columns.value)
        ]
        request = dataclasses.replace(request, observables=[*request.observables, *others])
        logs = run_logs.read(files, request)
        if absent := [name for name in others if name not in logs.traces]:
            raise UserError(f"there is no column {absent[0]!r}")
        grids = _of_logs(logs, request, "", most_points)
        if not (drawn := [curve for grid in grids for curve in grid.curves]):
            raise UserError(_TOO_MANY_CURVES)
    return drawn, list(logs.notes)


def _checked(grids: list[Grid]) -> list[Grid]:
    """Raise `UserError` if grids have neither a control nor times, and so answer no question."""
    if any(not (grid.labels.control or grid.passages) for grid in grids):
        raise UserError(
            f"{grids[0].labels.value} is no accuracy or positive time, so it can only be judged "
            "along a control; give --control-column or {control} in --pattern, or another "
            "--value-column"
        )
    return grids


def _with_observables(request: Request, names: Sequence[str], usual: Sequence[str]) -> Request:
    """Also ask for each usual observable that just one column holds."""
    observables = list(request.observables)
    value = column_roles.usual_name(request.columns.value)
    for wanted in dict.fromkeys(usual):
        matching = [name for name in names if column_roles.usual_name(name) == wanted]
        if wanted != value and len(matching) == 1:
            observables += matching
    return dataclasses.replace(request, observables=observables)


def _name_of(source: str, point: Point) -> str:
    marks = [
        f"{name}={entry:g}" if isinstance(entry, float) else entry for name, entry in point.items()
    ]
    return "/".join([source, *marks])


# Histories.


def _of_logs(
    logs: RunLogs, request: Request, source: str, most_points: int = _CURVE_POINTS
) -> list[Grid]:
    value = request.columns.value
    mark = request.reading.mark
    labels = logs.runs.labels
    kind, full_scale = table_histories.kind_of(logs.traces[value].value, value, mark)
    all_traces = {
        name: traces.scaled(full_scale) if _is_percent(name, traces, value, full_scale) else traces
        for name, traces in logs.traces.items()
    }
    drawn_as = _names_in_figures(list(all_traces))
    has_curves = logs.runs.rows.groupby(["grid", "size", "control"]).ngroups <= _MOST_CURVES
    grids = []
    for number, runs in logs.runs.rows.groupby("grid"):
        point = logs.runs.points[number]
        of_grid = {
            drawn_as[name]: traces.of_runs(runs.index[0], runs.index[-1])
            for name, traces in all_traces.items()
        }
        traces = of_grid[drawn_as[value]]
        if not len(traces.run):
            continue
        histories = table_histories.of_logs(runs, traces, kind, value, request.time, mark)
        passed = None
        if kind != "values" and not histories.starts:
            passed = passages.of_logs(runs, traces, mark, request.time)
        drawn = []
        if has_curves:
            goes_on = (traces.last_values > mark) & (kind != "values")
            drawn = table_curves.of_cells(
                runs, of_grid, goes_on, point, labels, request.time, most_points
            )
        grid = Grid(
            name=_name_of(source, point),
            rows=histories.last_values(),
            labels=labels,
            histories=histories,
            passages=passed,
            source=source,
            point=point,
            curves=tuple(drawn),
            notes=(*logs.notes, *_left_out(runs, histories.rows, labels, request.time, has_curves)),
        )
        grids.append(grid)
    return grids


def _is_percent(name: str, traces: Traces, value: str, full_scale: float) -> bool:
    """Tell whether an observable is on the value's scale, and that is percent."""
    is_alike = name == value or (column_roles.is_accuracy(name) and traces.value.max(initial=0) > 1)
    return full_scale != 1 and is_alike


def _names_in_figures(names: list[str]) -> dict[str, str]:
    """Give accuracies and losses our names, by which a figure pairs them, if no two would clash."""
    ours = [column_roles.usual_name(name) or name for name in names]
    return dict(zip(names, ours if len(set(ours)) == len(ours) else names, strict=True))


def _left_out(
    runs: pd.DataFrame, rows: pd.DataFrame, labels: Columns, clock: str, has_curves: bool
) -> list[str]:
    """Say which runs the threshold or the figures lack. `rows` are those of their histories."""
    said = []
    if not has_curves:
        said.append(f"The {_TOO_MANY_CURVES}.")
    if not labels.control:  # There is no threshold.
        return said
    last = rows[rows["time"] == rows.groupby("size")["time"].transform("max")]
    cell = ["size", "control"]
    if lost := runs.groupby(cell).ngroups - last.groupby(cell).ngroups:
        said.append(
            f"The threshold and its figures leave out {counted(lost, 'condition')} in which at "
            "least half the runs ended early."
        )
    if count := int(last["is_censored"].sum()):
        said.append(
            f"Before the last {clock} that is judged, {counted(count, 'run')} ended without "
            "generalising. In the threshold, the runs that went on stand in for them."
        )
    return said


# One value for each sample.


def _of_text(
    text: pd.DataFrame, columns: Columns, reading: Reading, may_lack_seeds: bool, source: str
) -> list[Grid]:
    if table_kinds.is_seed_table(list(text), columns):
        return _of_seed_table(text, columns, reading, source)
    if text.empty:
        raise UserError("the table has no rows")
    columns = table_kinds.with_value(columns, list(text))
    value = columns.value
    is_time = column_roles.is_waiting_time(value) and not reading.start
    values = _values(text, columns, reading, is_time)
    notes = []
    if is_time and _has_minus_one_for_never(values):
        values = values.replace(-1, np.inf)
        notes.append(f"A {value} of −1 is taken to mean “not by the end”.")
    located = coordinates.of_rows(text, columns, reading, needs_axes=not is_time)
    rows = located.rows.assign(value=values.to_numpy())
    if "seed" not in rows:
        if not (may_lack_seeds or is_time):
            raise coordinates.lacking(columns.seed, "--seed-column", list(text))
        table_kinds.check_are_samples(text, located.rows)
        rows["seed"] = rows.groupby(list(located.rows)).cumcount()
    if is_time:
        rows["end"] = _ends(text, columns, reading, rows["value"])
    others = text.drop(columns=columns.names, errors="ignore")
    rows = table_numbers.without_duplicates(rows, ["grid", "start", *AXES], ["value"], others)
    kind = table_histories.kind_of(rows["value"].to_numpy(), value, reading.mark)

    times = None
    if is_time and (rows["value"] > 0).all():
        times = passages.of_times(rows, rows["value"], rows["end"], value)
    elif is_time and (rows["value"] >= 0).all():
        notes.append(f"A {value} of 0 has no logarithm, so the median times are not compared.")

    grids = []
    for number, samples in rows.groupby("grid"):
        point = located.points[number]
        grid = _of_samples(samples, located.labels, kind, reading.mark)
        passed = Passages(times.rows.loc[samples.index], value) if times else None
        name = _name_of(source, point)
        grids.append(
            dataclasses.replace(
                grid, name=name, source=source, point=point, passages=passed, notes=tuple(notes)
            )
        )
    return _checked(grids)


def _values(text: pd.DataFrame, columns: Columns, reading: Reading, is_time: bool) -> pd.Series:
    """Return the values. An empty time is infinite, which means "not by the end"."""
    value = columns.value
    evidence = [name for name in (columns.size, columns.control) if name in text]
    optional = [value] if is_time else []
    may_be_infinite = [] if reading.start else [value]
    numbers = table_numbers.numbers(text, [*evidence, value], optional, may_be_infinite)
    return numbers[value].fillna(np.inf)


def _has_minus_one_for_never(times: pd.Series) -> bool:
    """Tell whether these are counts of steps, but for some that are −1."""
    others = times[times != -1]
    return len(others) < len(times) and bool(((others > 0) & (others == others.round())).all())


def _ends(text: pd.DataFrame, columns: Columns, reading: Reading, times: pd.Series) -> np.ndarray:
    """Return when each run ended, or NaN if no column says so."""
    if (clock := table_kinds.clock_of(list(text), columns, reading)) is not None:
        ends = table_numbers.numbers(text, [clock], optional=[clock])[clock].to_numpy()
        if not (times[np.isfinite(times)] > ends[np.isfinite(times)]).any():
            return ends
    return np.full(len(text), np.nan)


def _of_samples(
    samples: pd.DataFrame, labels: Columns, kind_and_scale: tuple[Kind, float], mark: float
) -> Grid:
    rows, censored = censoring.made_finite(samples[[*AXES, "value"]])
    kind, full_scale = kind_and_scale
    if censored and censored.as_outcomes:
        kind = "outcomes"
    scaled = samples.assign(value=rows["value"] / full_scale)
    histories = table_histories.of_final_values(scaled, kind, labels.value, mark)
    if histories.starts:
        return Grid("", histories.last_values(), labels, histories=histories)
    has_rise = kind != "values" or rows["value"].between(0, 1).all()
    return Grid("", rows, labels, censoring=censored, histories=histories if has_rise else None)


def _of_seed_table(
    text: pd.DataFrame, columns: Columns, reading: Reading, source: str
) -> list[Grid]:
    if reading.mark != Reading.mark:
        raise UserError("a seed table has no logs, so --mark cannot change when seeds generalise")
    grids = grid_sources.from_seed_table(text, source, columns)
    apart = {name for grid in grids for name in (*NAMES, *grid.point)}
    if others := [name for name in reading.by if plain(name) not in apart]:
        raise UserError(f"a seed table is not split by {others[0]}; choose its rows with --where")
    return grids
