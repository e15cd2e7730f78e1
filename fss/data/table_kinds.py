"""What kind of table a user gave: a seed table, histories, or one value for each sample."""

import dataclasses
from collections.abc import Sequence
from itertools import islice

import pandas as pd

from fss.data import column_roles, coordinates
from fss.data.columns import Columns, Reading, plain
from fss.data.run_logs import Request
from fss.data.table_files import SEED_TABLE, Part, TableFiles
from fss.data.time_cuts import ACCURACY
from observables.support.errors import UserError

_SEARCHED = 20
"""A folder's first files may lack the value, as those of training metrics do, or be cut short."""


def is_seed_table(names: Sequence[str], columns: Columns) -> bool:
    """Tell a seed table by its columns. That of `fss.load_curves` has `step` besides."""
    is_by_seed = plain(columns.seed) == Columns.seed and "step" not in names
    return is_by_seed and set(SEED_TABLE) <= set(names)


def with_value(columns: Columns, names: Sequence[str]) -> Columns:
    """Return the columns. If no value is named or there, it is the one held-out accuracy."""
    if columns.value in names:
        return columns
    accuracies = [name for name in names if column_roles.usual_name(name) == ACCURACY]
    if columns.value != Columns.value or len(accuracies) != 1:
        raise coordinates.lacking(columns.value, "--value-column", names)
    return dataclasses.replace(columns, value=accuracies[0])


def clock_of(names: Sequence[str], columns: Columns, reading: Reading) -> str | None:
    """Return the column of times: the one that the user named, or else one with a usual name."""
    unused = [name for name in names if name not in (*columns.names, *reading.by)]
    return reading.time or column_roles.clock_among(unused)


def first_parts(files: TableFiles) -> list[Part]:
    """Return the first parts of the files. The last has the value and several rows, if any has."""

    def promise(part: Part) -> tuple[bool, bool]:
        names = [*map(column_roles.usual_name, part.columns), *part.columns]
        return bool({files.columns.value, ACCURACY} & set(names)), len(part.rows) > 1

    parts = []
    for part in islice((part for part in files.parts(as_logs=True) if len(part.rows)), _SEARCHED):
        parts.append(part)
        if all(promise(part)):
            break
    return sorted(parts, key=promise)


def request_of(part: Part, columns: Columns, reading: Reading) -> Request | None:
    """Return how to read the table that begins with this part, or None if it holds no histories.

    Raises `UserError` if its rows are surely logs, but their time is not known.
    """
    if is_seed_table(part.columns, columns):
        return None
    clock = clock_of(part.columns, columns, reading)
    if clock is None:
        if columns.seed in part.known and _has_several_rows_to_a_run(part, columns, reading):
            raise UserError(
                "a run has several rows. Give --time-column with their column of times, or with "
                "`row` to number them"
            )
        return None
    if column_roles.is_waiting_time(columns.value) or not reading.time:
        # A simulation's series of samples may have steps too, and a final table the steps trained.
        has_seeds = columns.seed in part.columns
        is_log = has_seeds or column_roles.speak_of_training(part.columns)
        is_file_of_run = not has_seeds and bool(part.known)
        if not (is_log and (is_file_of_run or _has_several_rows_to_a_run(part, columns, reading))):
            return None
    columns = with_value(columns, part.columns)
    return Request(columns, reading, clock, [columns.value])


def _has_several_rows_to_a_run(part: Part, columns: Columns, reading: Reading) -> bool:
    names = [*reading.by, columns.size, columns.control, reading.start, columns.seed]
    keys = [name for name in names if name in part.rows]
    if column_roles.is_waiting_time(columns.value) and columns.seed not in part.columns:
        return False
    return bool(part.rows.duplicated(keys).any()) if keys else len(part.rows) > 1


def check_are_samples(text: pd.DataFrame, cells: pd.DataFrame) -> None:
    """Raise `UserError` if rows without seeds, from several files to a cell, may be logs."""
    names = list(text.columns)
    if not (column_roles.clock_among(names) or column_roles.speak_of_training(names)):
        return
    files = pd.Series(text.index.astype(str).str.partition(" of ").get_level_values(2))
    files_in_cell = files.groupby([cells[name].to_numpy() for name in cells]).nunique()
    if files_in_cell.max() > 1 and files.duplicated().any():
        raise UserError(
            "each file may be the log of one run. If so, give --time-column with their column of "
            "times, or with `row` to number them. If each row is a sample, list the columns with "
            "--columns, and call them `value` and `other`"
        )
