"""The columns that say which grid, cell and run a row of anyone's table is of."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.data import table_numbers
from fss.data.columns import Columns, Reading, folded
from observables.experiment.settings import GENERALISED, RANDOM
from observables.support.errors import UserError

MAX_GRIDS = 50

_START_NAMES = (("ordered", "disordered"), ("cold", "hot"), (GENERALISED, RANDOM))
"""What a table may call the ordered start and the disordered one."""

Point = dict[str, float | str]
"""A grid's value of each column that tells it from the others."""


class Coordinates(NamedTuple):
    """Where each of a table's rows belongs."""

    rows: pd.DataFrame
    """The columns `grid`, `size`, `control`, `start` and, if the table has one, `seed`. The grid is
    a place in `points`, and the start is the user's word, or empty."""
    points: list[Point]
    labels: Columns
    """The user's names of the columns. That of an axis which the table lacks is empty."""


def of_rows(
    text: pd.DataFrame, columns: Columns, reading: Reading, needs_axes: bool
) -> Coordinates:
    """Read the coordinates. A size or a control that is neither needed nor named may be absent."""
    names = [*columns.names, *reading.names]
    if len(set(names)) < len(names):
        raise UserError("the size, control, seed, value, start, time and --by must all differ")
    axes = {"size": columns.size, "control": columns.control}
    for role, name in axes.items():
        if name not in text and (needs_axes or name != role):
            raise lacking(name, f"--{role}-column", list(text))
    present = [name for name in axes.values() if name in text]
    evidence = [columns.value] if columns.value in text else []  # It shows the decimal mark.
    numbers = table_numbers.numbers(text, [*present, *evidence], evidence, evidence)
    grids, points = _grids(text, reading.by)
    rows = pd.DataFrame({"grid": grids}, text.index)
    for role, name in axes.items():
        rows[role] = numbers[name].to_numpy() if name in present else 1.0
    table_numbers.check_sizes(rows["size"])
    rows["start"] = _starts(text, reading.start).to_numpy() if reading.start else ""
    if columns.seed in text:
        rows["seed"] = table_numbers.seeds(text[columns.seed]).to_numpy()
    elif columns.seed != Columns.seed:
        raise lacking(columns.seed, "--seed-column", list(text))
    absent = {role: "" for role, name in axes.items() if name not in present}
    return Coordinates(rows, points, dataclasses.replace(columns, **absent))


def lacking(name: str, flag: str, names: Sequence[str]) -> UserError:
    choices = ", ".join(map(str, names[:30]))
    return UserError(f"there is no column {name!r}; give {flag} with one of {choices}")


def is_ordered(starts: pd.Series) -> pd.Series:
    return starts.isin([ordered for ordered, _ in _START_NAMES])


def _grids(text: pd.DataFrame, by: tuple[str, ...]) -> tuple[np.ndarray, list[Point]]:
    """Number each row's grid, and return their points. Numbers rise, and words keep their order."""
    if not by:
        return np.zeros(len(text), int), [{}]
    entries = {}
    ranks = {}
    for name in by:
        if name not in text:
            raise lacking(name, "--by", list(text))
        words = table_numbers.as_text(text[name])
        numbers = table_numbers.parse(words)
        is_numeric = np.isfinite(numbers).all() and words.str.contains(r"\d").all()
        # Words that differ only in letter case are spelt as the first of them.
        spelt = words.groupby(words.map(folded).to_numpy()).transform("first")
        entries[name] = numbers if is_numeric else spelt.to_numpy()
        ranks[name] = pd.factorize(entries[name], sort=bool(is_numeric))[0]
    grids = pd.DataFrame(ranks).groupby(list(by)).ngroup().to_numpy()
    points = pd.DataFrame(entries).iloc[np.unique(grids, return_index=True)[1]]
    if len(points) > MAX_GRIDS:
        raise UserError(
            f"--by {', '.join(by)} makes {len(points):,} grids, and the limit is {MAX_GRIDS}; "
            "narrow them with --where, or give that column as --control-column"
        )
    return grids, points.to_dict("records")


def _starts(text: pd.DataFrame, column: str) -> pd.Series:
    if column not in text:
        raise lacking(column, "--start-column", list(text))
    typed = table_numbers.as_text(text[column]).map(folded)
    choices = ", or ".join(f"{ordered} and {disordered}" for ordered, disordered in _START_NAMES)
    unknown = typed[~typed.isin(np.ravel(_START_NAMES))]
    if len(unknown):
        raise UserError(
            f"row {unknown.index[0]}: the start {unknown.iloc[0][:40]!r} is unknown; call the "
            f"two {choices}"
        )
    if is_ordered(typed).nunique() < 2:
        raise UserError(f"{column} holds only one start; it needs {choices}")
    return typed
