"""The conversion of a table's text to numbers, with the checks that a user's table must pass."""

import math
import re
from collections.abc import Collection, Iterable

import pandas as pd

from fss.data.columns import folded
from observables.support.errors import UserError

MAX_MAGNITUDE = 1e60  # The fourth power must still be a number.
_DIGITS = r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eEdD][-+−]?\d+)?"
"""A number as people write it: with a decimal point or comma, and E or Fortran's D."""
_INFINITIES = ("inf", "+inf", "infinity", "+infinity", "∞")
_WORDS = {"true": 1.0, "false": 0.0} | dict.fromkeys(_INFINITIES, math.inf)
NUMBER = f"{_DIGITS}|(?i:{'|'.join(map(re.escape, _WORDS))})"
"""An entry that is read as a number: digits, or in any letter case True, False or infinity."""
_GROUPED = r"[-+−]?[1-9]\d{0,2}([.,]\d{3})+"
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
        if pd.api.types.is_numeric_dtype(column):
            values = column.astype(float)
            is_blank = column.isna()
        else:
            column = as_text(column)
            written.append(column)
            values, is_blank = _parse(column)
        is_usable = values.abs() <= MAX_MAGNITUDE
        if name in optional:
            is_usable |= is_blank
        if name in times and not (values < 0).any():
            is_usable |= values == math.inf
        if not is_usable.all():
            raise _unusable(name, column[~is_usable], values[~is_usable])
        result[name] = values
    _check_marks(written)
    return pd.DataFrame(result, index=text.index)


def _unusable(name: str, entries: pd.Series, values: pd.Series) -> UserError:
    """Explain why these entries of a column, which were read as `values`, cannot be used."""
    is_grouped = entries.astype(str).str.fullmatch(_SURELY_GROUPED)
    if is_grouped.any():
        return UserError(
            f"{name} has {_first_of(entries[is_grouped])}, whose thousands are separated; save the "
            "numbers with no grouping"
        )
    listed = "; ".join(f"row {row}: {str(entry)[:40]!r}" for row, entry in entries.iloc[:5].items())
    message = (
        f"{name} is not a finite number (at most {MAX_MAGNITUDE:g}) in {len(entries)} rows: "
        f"{listed}. Mend or delete them"
    )
    if (values == math.inf).any():
        message += ": only a sample's time, which is never negative, may be infinite"
    return UserError(message)


def _check_marks(columns: list[pd.Series]) -> None:
    """Raise `UserError` unless the commas or points in these columns are surely decimal marks."""
    distinct = [column.drop_duplicates() for column in columns]
    examples: dict[str, str] = {}
    has_decimals = False
    doubtful = []
    for column in distinct:
        for mark in ",.":
            marked = column[column.str.contains(mark, regex=False)]
            if marked.empty:
                continue
            examples.setdefault(mark, _first_of(marked))
            if not marked.str.fullmatch(_GROUPED).all():
                has_decimals = True
            elif marked.str.endswith("0").any() and column.str.fullmatch(r"[1-9]\d\d").any():
                # What writes 500 without decimals would not pad 1 to 1.000.
                raise _may_be_grouped(marked)
            elif mark == ",":
                doubtful.append(marked)
    if len(examples) > 1:
        raise UserError(
            f"numbers have both commas ({examples[',']}) and points ({examples['.']}), so one may "
            "separate thousands; save them with one decimal mark and no grouping"
        )
    if doubtful and not has_decimals:
        raise _may_be_grouped(doubtful[0])


def _may_be_grouped(entries: pd.Series) -> UserError:
    return UserError(
        f"{entries.name} has {_first_of(entries)}, whose mark may separate thousands or decimals; "
        "save the numbers with no grouping, and any decimals with a point"
    )


def _first_of(entries: pd.Series) -> str:
    return f"{entries.iloc[0]!r} in row {entries.index[0]}"


def _parse(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the numbers, with NaN where there is none, and which entries are blank."""
    cleaned = column.str.translate(_AS_PYTHON)
    is_number = column.str.fullmatch(_DIGITS)
    # Python's conversion is exact, which pandas' own is not.
    values = cleaned.where(is_number, "nan").to_numpy(object).astype(float)
    is_word = ~is_number.to_numpy(bool)
    words = column[is_word].map(folded)
    values[is_word] = words.map(_WORDS).to_numpy(float)
    is_blank = is_word.copy()
    is_blank[is_word] = words.isin(("", "nan", "na"))
    return pd.Series(values, column.index), pd.Series(is_blank, column.index)


def without_duplicates(table: pd.DataFrame, keys: list[str], values: list[str]) -> pd.DataFrame:
    """Drop rows that repeat another. Rows with equal keys and different values are an error."""
    table = table[~table.duplicated(keys + values)]
    conflicts = table[table.duplicated(keys, keep=False)]
    if conflicts.size:
        first = conflicts.iloc[0][keys]
        rows = conflicts.index[(conflicts[keys] == first).all(axis=1)]
        where = ", ".join(f"{key} {value}" for key, value in first.items())
        raise UserError(
            f"rows {rows[0]} and {rows[1]} are conflicting duplicates: both are {where}, with "
            f"different values ({len(conflicts)} such rows). Keep one, or give each its own seed"
        )
    return table


def check_sizes(sizes: pd.Series) -> None:
    wrong = sizes[~(sizes > 0)]
    if wrong.size:
        raise UserError(f"row {wrong.index[0]}: the size {wrong.iloc[0]:g} must be above 0")


def seeds(column: pd.Series) -> pd.Series:
    """Return the seed column as numbers, or as ranks if some are too large for a float.

    A float would merge 64-bit seeds, and seeds only have to tell samples apart and order them.
    """
    values = numbers(column.to_frame(), [column.name])[column.name]
    if values.abs().max() < 2**53:
        return values
    texts = column.astype(str).str.strip()
    exact = [
        int(text) if text.lstrip("+-").isdecimal() else value
        for text, value in zip(texts, values, strict=True)
    ]
    return pd.Series(exact, column.index, object).rank(method="dense")
