"""Reading a table as people save it, into checked numbers."""

import csv
import gzip
import warnings
import zlib
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from observables.support.errors import UserError

MAX_ROWS = 2_000_000
MAX_MAGNITUDE = 1e60  # The fourth power must still be a number.

_SEPARATORS = (",", "\t", ";", "|", " ")
_LINES_ABOVE_HEADER = 100
_LONGEST_LINE = 100_000


def plain(name: str) -> str:
    """A column's name without regard to letter case, spacing or a leading #."""
    return "_".join(name.strip("# \t\"'").casefold().replace("-", " ").split())


def read(path: Path, layouts: Sequence[Sequence[str]]) -> pd.DataFrame:
    """The table as text, indexed by line number. Its header has the columns of a layout."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            top = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LINES_ABOVE_HEADER))
            above, separator, header = _find_header(path, top, layouts)
            file.seek(0)
            for _ in range(above):
                file.readline()
            with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                # One spare column takes a trailing separator, or shows a row that is too long.
                text = pd.read_csv(
                    file,
                    sep=r"\s+" if separator == " " else separator,
                    names=range(len(header) + 1),
                    index_col=False,
                    dtype=object,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    nrows=MAX_ROWS + 2,
                )
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise UserError(f"{path}, counting the header as line 1: {str(error).strip()}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is damaged or not gzip: {error}") from error
    if len(text) > MAX_ROWS + 1:
        raise UserError(f"{path} is over the limit of {MAX_ROWS:,} rows; thin the samples")
    text.index += above + 1
    return _body(path, text, header)


def numbers(
    text: pd.DataFrame, columns: Iterable[str], optional: Iterable[str] = ()
) -> pd.DataFrame:
    """These columns as floats. Only `optional` ones may hold empty or NaN entries."""
    result, optional = {}, set(optional)
    marks: dict[str, str] = {}
    for name in columns:
        if name not in text:
            raise UserError(f"there is no column {name!r}")
        column = text[name]
        if pd.api.types.is_numeric_dtype(column):
            values, blank = column.astype(float), column.isna()
        else:
            values, blank = _parse(column := column.fillna("").astype(str).str.strip(), marks)
        wrong = ~(values.abs() <= MAX_MAGNITUDE) & ~(blank & (name in optional))
        if wrong.any():
            listed = "; ".join(
                f"row {row}: {str(x)[:40]!r}" for row, x in column[wrong].iloc[:5].items()
            )
            raise UserError(
                f"{name} is not a finite number (at most {MAX_MAGNITUDE:g}) in {wrong.sum()} rows: "
                f"{listed}. Mend or delete them"
            )
        result[name] = values
    if len(marks) > 1:
        raise UserError(
            f"numbers have both commas ({marks[',']}) and points ({marks['.']}), so one may "
            "separate thousands; save them with one decimal mark and no grouping"
        )
    return pd.DataFrame(result, index=text.index)


def _parse(column: pd.Series, marks: dict[str, str]) -> tuple[pd.Series, pd.Series]:
    """The numbers, NaN where there is none, and which entries are blank. Notes decimal marks."""
    for mark in ",.":
        if (marked := column[column.str.contains(mark, regex=False)]).size:
            marks.setdefault(mark, f"{marked.iloc[0]!r} in row {marked.index[0]}")
    cleaned = column.str.replace(",", ".").str.replace("−", "-")
    is_number = cleaned.str.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
    # Python's conversion is exact, which pandas' own is not.
    values = cleaned.where(is_number, "nan").to_numpy(object).astype(float)
    return pd.Series(values, column.index), column.str.lower().isin(("", "nan", "na"))


def without_duplicates(table: pd.DataFrame, keys: list[str], values: list[str]) -> pd.DataFrame:
    """Drop rows that repeat another. Rows with equal keys and different values are an error."""
    table = table[~table.duplicated(keys + values)]
    if (conflicts := table[table.duplicated(keys, keep=False)]).size:
        first = conflicts.iloc[0][keys]
        rows = conflicts.index[(conflicts[keys] == first).all(axis=1)]
        where = ", ".join(f"{key} {value}" for key, value in first.items())
        raise UserError(
            f"rows {rows[0]} and {rows[1]} are conflicting duplicates: both are {where}, with "
            f"different values ({len(conflicts)} such rows). Keep one, or give each its own seed"
        )
    return table


def check_sizes(sizes: pd.Series) -> None:
    if (wrong := sizes[~(sizes > 0)]).size:
        raise UserError(f"row {wrong.index[0]}: the size {wrong.iloc[0]:g} must be above 0")


def _find_header(
    path: Path, lines: list[str], layouts: Sequence[Sequence[str]]
) -> tuple[int, str, list[str]]:
    for above, line in enumerate(lines):
        for separator in _SEPARATORS:
            fields = (
                line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
            )
            header = [plain(name) for name in fields if name != "#" or separator != " "]
            if any(set(wanted) <= set(header) for wanted in layouts):
                return above, separator, header
    seen = next((line.strip()[:80] for line in lines if line.strip()), "")
    raise UserError(
        f"{path} has no header with the columns {' or '.join(', '.join(w) for w in layouts)} "
        f"(it begins {seen!r}); rename them, or name yours with the --…-column options"
    )


def _body(path: Path, text: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path} has two columns named {twice[0]}; rename one")
    heading, text = text.iloc[0], text.iloc[1:]
    if (long := text.index[text[len(header)].str.strip() != ""]).size:
        raise UserError(
            f"{path}: row {long[0]} has more fields than the header; with decimal commas, "
            "separate the fields by semicolons or tabs"
        )
    # Joined files repeat their header, and programs add lines of comment.
    first = text[0].str.strip()
    candidates = text[(first == "") | (first == heading[0].strip())]
    empty = np.all([candidates[column].str.strip() == "" for column in candidates], axis=0)
    skipped = candidates.index[empty | (candidates == heading).all(axis=1)]
    text = text[~first.str.startswith("#")].drop(skipped, errors="ignore")
    if text.empty:
        raise UserError(f"{path} has a header but no rows")
    return text.drop(columns=len(header)).set_axis(header, axis=1)
