"""The conversion of a table's text to numbers, with the checks that a user's table must pass."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from fss.data import column_roles
from fss.data.columns import folded, natural_order
from observables.support.errors import UserError

MAX_MAGNITUDE = 1e60  # The fourth power must still be a number.
_DIGITS = r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eEdD][-+−]?\d+)?"
"""A number as people write it: with a decimal point or comma, and E or Fortran's D."""
_INFINITIES = ("inf", "+inf", "infinity", "+infinity", "∞")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_INFINITIES, math.inf)
NUMBER = f"{_DIGITS}|(?i:{'|'.join(map(re.escape, _WORDS))})"
"""An entry that is read as a number: digits, or in any letter case True, False or infinity."""
_BLANKS = ("", "nan", "na", "none", "null")
_GROUPED = re.compile(r"\s*[-+−]?[1-9]\d{0,2}([.,]\d{3})+\s*")
"""An entry whose marks may separate thousands."""
_SURELY_GROUPED = r"[-+−]?\d{1,3}([\s'’]\d{3}|[.,]\d{3}[.,])[\d\s'’.,]*"
_AS_PYTHON = str.maketrans(",−dD", ".-ee")


def as_text(column: pd.Series) -> pd.Series:
    """Convert a column of any type to stripped text, which is empty where a value is missing."""
    return column.astype("string").fillna("").astype(str).str.strip()


def numbers(
    text: pd.DataFrame,
    columns: Iterable[str],
    optional: Iterable[str] = (),
    times: Collection[str] = (),
) -> pd.DataFrame:
    """Return these columns as floats. Only the `optional` ones may hold empty or NaN entries.

    True and False are 1 and 0. The columns in `times` may hold +∞, unless a negative entry shows
    that they are no times. Raises `UserError` for a missing column, an entry that is no usable
    number, or a mark that may separate thousands. Pass all of a table's columns in one call, since
    each is evidence of how the others are written.
    """
    optional = set(optional)
    result = {}
    written: list[pd.Series] = []
    for name in columns:
        if name not in text:
            raise UserError(f"there is no column {name!r}")
        column = text[name]
        if not pd.api.types.is_numeric_dtype(column):
            written.append(column)
        values = parse(column)
        is_usable = np.abs(values) <= MAX_MAGNITUDE
        if name in optional:
            is_usable[~is_usable] = is_blank(column.to_numpy(object)[~is_usable])
        if name in times and not (values < 0).any():
            is_usable |= values == math.inf
        if not is_usable.all():
            raise _unusable(name, as_text(column[~is_usable]), values[~is_usable])
        result[name] = values
    _check_marks(written)
    return pd.DataFrame(result, index=text.index)


def parse(column: pd.Series) -> np.ndarray:
    """Return a column's numbers, with NaN where an entry is none."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=math.nan)
    entries = column.to_numpy(object)
    try:
        return entries.astype(float)  # Python's conversion is exact, which pandas' own is not.
    except (ValueError, TypeError):
        codes, distinct = pd.factorize(entries, use_na_sentinel=False)
        return np.array([_number(str(entry)) for entry in distinct], float)[codes]


def _number(entry: str) -> float:
    try:
        return float(entry)
    except ValueError:
        entry = entry.strip()
        if re.fullmatch(rf"{_DIGITS}\s*%", entry):
            return float(entry[:-1].translate(_AS_PYTHON)) / 100
        if re.fullmatch(_DIGITS, entry):
            return float(entry.translate(_AS_PYTHON))
        return _WORDS.get(folded(entry), math.nan)


def is_blank(entries: np.ndarray) -> np.ndarray:
    """Tell for each entry whether it is empty, or says that there is no number."""
    codes, distinct = pd.factorize(entries)
    blanks = [folded(str(entry).strip()) in _BLANKS for entry in distinct]
    return np.array([*blanks, True])[codes]  # A missing entry has the code −1.


def _unusable(name: str, entries: pd.Series, values: np.ndarray) -> UserError:
    """Explain why these entries of a column, which were read as `values`, cannot be used."""
    is_grouped = entries.str.fullmatch(_SURELY_GROUPED)
    if is_grouped.any():
        first = _located(entries, entries[is_grouped].iloc[0])
        return UserError(
            f"{name} has {first}, whose thousands are separated; save the numbers with no grouping"
        )
    listed = "; ".join(f"row {row}: {str(entry)[:40]!r}" for row, entry in entries.iloc[:5].items())
    message = (
        f"{name} is not a finite number (at most {MAX_MAGNITUDE:g}) in {len(entries)} rows: "
        f"{listed}. Mend or delete them"
    )
    if (values == math.inf).any():
        message += ": only a sample's time, which is never negative, may be infinite"
    elif is_blank(entries.to_numpy(object)).all():
        message += ". An empty time means “not by the end”, if its column's name says time or step"
    return UserError(message)


def _check_marks(columns: list[pd.Series]) -> None:
    """Raise `UserError` unless the commas or points in these columns are surely decimal marks."""
    examples: dict[str, tuple[pd.Series, str]] = {}
    has_decimals = False
    doubtful = []
    for column in columns:
        entries = [entry for entry in column.to_numpy(object) if isinstance(entry, str)]
        whole = "".join(entries)
        for mark in ",.":
            if mark not in whole:
                continue
            marked = [entry for entry in entries if mark in entry]
            examples.setdefault(mark, (column, marked[0]))
            if not all(map(_GROUPED.fullmatch, marked)):
                has_decimals = True
            elif _is_padded_beside_hundreds(marked, entries):
                raise _may_be_grouped(column, marked[0])
            elif mark == ",":
                doubtful.append((column, marked[0]))
    if len(examples) > 1:
        raise UserError(
            f"numbers have both commas ({_located(*examples[','])}) and points "
            f"({_located(*examples['.'])}), so one may separate thousands; save them with one "
            "decimal mark and no grouping"
        )
    if doubtful and not has_decimals:
        raise _may_be_grouped(*doubtful[0])


def _is_padded_beside_hundreds(marked: list[str], entries: list[str]) -> bool:
    """What writes 500 without decimals would not pad 1 to 1.000."""
    is_padded = any(entry.strip().endswith("0") for entry in marked)
    return is_padded and any(re.fullmatch(r"[1-9]\d\d", entry.strip()) for entry in entries)


def _may_be_grouped(column: pd.Series, entry: str) -> UserError:
    return UserError(
        f"{column.name} has {_located(column, entry)}, whose mark may separate thousands or "
        "decimals; save the numbers with no grouping, and any decimals with a point"
    )


def _located(column: pd.Series, entry: str) -> str:
    return f"{entry.strip()!r} in row {column.index[column == entry][0]}"


def without_duplicates(
    table: pd.DataFrame, keys: list[str], values: list[str], text: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Drop rows that repeat another. Rows with equal keys and different values are an error.

    Its message names any of the columns of `text` that would tell those rows apart.
    """
    table = table[~table.duplicated(keys + values)]
    conflicts = table[table.duplicated(keys, keep=False)]
    if conflicts.size:
        first = conflicts.iloc[0][keys]
        rows = conflicts.index[(conflicts[keys] == first).all(axis=1)]
        where = ", ".join(f"{key} {value}" for key, value in first.items())
        differing = [] if text is None else labels_that_differ(text.loc[rows])
        raise UserError(
            f"rows {rows[0]} and {rows[1]} are conflicting duplicates: both are {where}, with "
            f"different values ({len(conflicts)} such rows). {how_to_tell_apart(differing)}"
        )
    return table


def labels_that_differ(rows: pd.DataFrame) -> list[str]:
    """Return the columns in which these rows differ, except those that look like measurements."""
    labels = [name for name in rows if not column_roles.is_measurement(name)]
    entries = {name: set(as_text(rows[name])) - {""} for name in labels}
    return [name for name in labels if len(entries[name]) > 1]


def how_to_tell_apart(differing: Sequence[str]) -> str:
    """Name the flags that would tell apart some rows, given the columns in which they differ."""
    if not differing:
        return "Keep one, give each its own seed or, if they are logs of one run, --time-column"
    name = differing[0]
    return (
        f"They differ in {', '.join(differing[:5])}. Give --by {name} to judge each of its values "
        f"apart, --where {name}=VALUE to take one, or --size-column, --control-column, "
        "--seed-column or --time-column if it is one of those"
    )


def check_sizes(sizes: pd.Series) -> None:
    wrong = sizes[~(sizes > 0)]
    if wrong.size:
        raise UserError(f"row {wrong.index[0]}: the size {wrong.iloc[0]:g} must be above 0")


def seeds(column: pd.Series) -> pd.Series:
    """Return the seed column as numbers, or as ranks if some are text or too large for a float.

    A float would merge 64-bit seeds, and seeds only have to tell samples apart and order them.
    """
    values = parse(column)
    if np.isfinite(values).all() and np.abs(values).max() < 2**53:
        return numbers(column.to_frame(), [column.name])[column.name]
    texts = as_text(column)
    if (unnamed := texts.index[is_blank(texts.to_numpy(object))]).size:
        raise UserError(f"row {unnamed[0]} has no {column.name}")
    if texts.str.fullmatch(_SURELY_GROUPED).any():
        raise _unusable(str(column.name), texts, values)
    ordered = sorted(set(texts), key=natural_order)
    return texts.map({text: float(rank) for rank, text in enumerate(ordered, 1)})
