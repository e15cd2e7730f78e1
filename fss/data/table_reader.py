"""A reader of tables as people save them, which finds the header, the separator and the rows."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fss.data import cells
from fss.data.columns import plain, stripped
from fss.data.table_numbers import NUMBER
from observables.support.errors import UserError

MAX_LINES = 20_000_000
MAX_LINE = 2_000_000

_BLOCK = 8_000_000
"""A file is read this many characters at a time, since text takes far more memory than numbers."""
_SEPARATORS = (",", "\t", ";", "|", " ")
_LINES_ABOVE_HEADER = 100
_PADDING = ' \t,;|"\n'
_REMARK = re.compile(r'\s+#[^"]*$')
"""A comment at the end of a row. A # inside quotation marks is text."""
_OPEN_CELL = re.compile(r'(^|[,\t;| ])"([^"]|"")*+$')
"""The end of a line, from a quotation mark that opens a cell and is not closed."""
_REST_OF_CELL = re.compile(r'([^"]|"")*+("(?=[,\t;| ]|$)|$)')
"""The start of a line that goes on with a cell in quotation marks, and may close it."""
_MOST_LINES_IN_A_CELL = 50
_HALF_A_NUMBER = re.compile(r"(\d\.|\d[eE][-+]?|[,\t;]-)$")


@dataclass(frozen=True)
class Wanted:
    """What the caller expects of a file's columns, by which the reader recognises the header."""

    layouts: Sequence[Sequence[str]]
    """Sets of columns, of which a header has at least one whole. Messages name the first."""
    given: Sequence[str] = ()
    """Names for the columns of a file that has no header."""
    known: Sequence[str] = ()
    """Columns that come from elsewhere, such as the file's name."""
    may_be_cut: bool = False
    """Whether it may be the log of a run that was killed, and so end anywhere, or be empty."""

    @property
    def in_words(self) -> str:
        return ", ".join(self.layouts[0])

    @property
    def plain_names(self) -> set[str]:
        return {plain(name) for layout in self.layouts for name in layout}

    def is_met_by(self, header: Sequence[str]) -> bool:
        present = {plain(name) for name in (*header, *self.known)}
        return any({*map(plain, layout)} <= present for layout in self.layouts)

    def count_in(self, header: Sequence[str]) -> int:
        return len(self.plain_names.intersection(map(plain, header)))

    def names_of(self, header: Sequence[str], source: str) -> list[str]:
        """Name each column as a layout spells it, or else in its `plain` form.

        If several differ only in spelling, as `T` and `t` do, an exact match wins. Raises
        `UserError` if a wanted column remains ambiguous.
        """
        written = [stripped(name) for name in header]
        asked = dict.fromkeys(name for layout in self.layouts for name in layout)
        names = []
        for name in written:
            asked_alike = [other for other in asked if plain(other) == plain(name)]
            written_alike = [other for other in written if plain(other) == plain(name)]
            if name in asked:
                names.append(name)
            elif not asked_alike:
                names.append(plain(name))
            elif len(written_alike) == 1:
                names.append(asked_alike[0] if len(asked_alike) == 1 else plain(name))
            elif set(asked_alike) & set(written_alike):  # Another column is the exact match.
                names.append(name)
            else:
                raise UserError(f"{source} has two columns named {asked_alike[0]}; rename one")
        if twice := [name for name in asked if names.count(name) > 1]:
            raise UserError(f"{source} has two columns named {twice[0]}; rename one")
        return names


class _Header(NamedTuple):
    """How a file's rows are laid out."""

    line_number: int
    """The number of the header's line or, without one, of the last line above the rows."""
    separator: str
    names: list[str]


def read(path: Path, wanted: Wanted) -> Iterator[pd.DataFrame]:
    """Read a file in blocks of text, which have the header's own names and line numbers."""
    blocks = map(_joined_lines, read_lines(path, wanted.may_be_cut))
    top = next(blocks, {})
    if wanted.may_be_cut and not top:
        return
    find = _fit_given_names if wanted.given else _find_header
    header = find(path, top, wanted)
    heading = top.get(header.line_number, "").strip(_PADDING)
    has_rows = False
    for lines in chain([top], blocks):
        if rows := _rows_below(header, heading, lines):
            has_rows = True
            text = _split_rows(path, rows, header.separator, len(header.names))
            yield text.set_axis([stripped(name) for name in header.names], axis=1)
    if not (has_rows or wanted.may_be_cut):
        raise UserError(f"{path} has a header but no rows")


def read_lines(path: Path, may_be_cut: bool = False) -> Iterator[dict[int, str]]:
    """Read a file, which may be gzipped, in blocks of lines by their numbers."""
    first = 1
    for text in read_text(path):
        lines = text.removesuffix("\n").split("\n")
        if max(map(len, lines)) > MAX_LINE:
            raise UserError(f"{path} has a line that is over {MAX_LINE:,} characters long")
        if may_be_cut and not text.endswith("\n") and _ends_in_half_a_row(lines):
            lines.pop()
        yield dict(enumerate(lines, first))
        first += len(lines)
        if first > MAX_LINES:
            raise UserError(f"{path} is over the limit of {MAX_LINES:,} lines; thin it")


def read_text(path: Path) -> Iterator[str]:
    """Read a file in blocks, which end between two lines and outside quotation marks."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            while text := file.read(_BLOCK) + file.readline(MAX_LINE + 1):
                for _ in range(_MOST_LINES_IN_A_CELL):
                    if text.count('"') % 2 == 0:
                        break
                    text += file.readline(MAX_LINE + 1)
                yield text
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path} is damaged or not gzip: {error}") from error


def _ends_in_half_a_row(lines: list[str]) -> bool:
    """Tell whether the last line has fewer fields than that above, or stops inside a number.

    The lack of a line break is not enough, since many whole files end without one.
    """
    if len(lines) < 2:
        return False
    above, last = lines[-2:]
    separator = next((mark for mark in "\t;|" if mark in above), ",")
    is_short = '"' not in above and last.count(separator) < above.count(separator)
    return is_short or bool(_HALF_A_NUMBER.search(last[-3:]))


def _rows_below(header: _Header, heading: str, lines: dict[int, str]) -> dict[int, str]:
    """Return the rows without comments, and without the heading, which joined files repeat."""
    rows = {}
    for number, line in lines.items():
        if number <= header.line_number or line.strip(_PADDING) == heading:
            continue
        if "#" not in line:
            rows[number] = line
        elif not _is_comment(line):
            rows[number] = _REMARK.sub("", line)
    return rows


def _joined_lines(lines: dict[int, str]) -> dict[int, str]:
    """Drop blank lines, and join by spaces those that a cell in quotation marks spans.

    They are joined only once the cell closes, so that a stray mark swallows no rows.
    """
    joined: dict[int, str] = {}
    opened_at: int | None = None  # The number of the line in which an unfinished cell began.
    for number, line in lines.items():
        if opened_at is None or not _continues_a_cell(line, lines_so_far=number - opened_at):
            opened_at = number if '"' in line and _opens_a_cell(line) else None
        elif _closes_a_cell(line):
            parts = [joined.pop(above) for above in range(opened_at, number) if above in joined]
            joined[opened_at] = " ".join([*parts, line])
            if not _opens_a_cell(joined[opened_at]):
                opened_at = None
            continue
        if line.strip(_PADDING):
            joined[number] = line
    return joined


def _continues_a_cell(line: str, lines_so_far: int) -> bool:
    return lines_so_far <= _MOST_LINES_IN_A_CELL and bool(_REST_OF_CELL.match(line))


def _closes_a_cell(line: str) -> bool:
    """Inside a cell, two quotation marks stand for one, and a single one ends it."""
    return '"' in line.replace('""', "")


def _opens_a_cell(line: str) -> bool:
    """Tell whether the line ends inside a cell in quotation marks."""
    is_odd = line.count('"') % 2 == 1
    return is_odd and not line.lstrip().startswith("#") and bool(_OPEN_CELL.search(line))


def _find_header(path: Path, lines: dict[int, str], wanted: Wanted) -> _Header:
    """Find the line before the numbers that names the most wanted columns, or the last such.

    Of lines that name equally many, a comment is the header only for want of a real one.
    """
    found = None
    for number, line in islice(lines.items(), _LINES_ABOVE_HEADER):
        is_comment = _is_comment(line)
        if found and not is_comment and _has_numbers(_fields(line, found.separator)):
            break
        candidate = _as_header(number, line, wanted)
        if candidate is None:
            continue
        lead = wanted.count_in(candidate.names) - (wanted.count_in(found.names) if found else 0)
        if found and is_comment and lead == 0:
            if not _is_comment(lines[found.line_number]):
                continue
            if _disagree(found, candidate):
                raise UserError(
                    f"{path}: both {lines[found.line_number]!r} and {line!r} could be the header; "
                    "delete one, or list the columns with --columns"
                )
        if lead >= 0:
            found = candidate
    if found:
        return found
    seen = next(iter(lines.values()), "").strip()[:80]
    raise UserError(
        f"{path} has no header with the columns {wanted.in_words} (it begins {seen!r}). Name yours "
        "with the --…-column options, such as --time-column for a log. If it has no header, list "
        "its columns with --columns. If it does not belong, choose the files with --pattern"
    )


def _as_header(number: int, line: str, wanted: Wanted) -> _Header | None:
    """Split the line by the first separator that gives the wanted columns, if any does."""
    text = _REMARK.sub("", line.lstrip().lstrip("#"))
    for separator in _SEPARATORS:
        names = _fields(text, separator)
        if wanted.is_met_by(names):
            return _Header(number, separator, names)
    return None


def _disagree(first: _Header, second: _Header) -> bool:
    """Tell whether two headers would fit the same rows, but name their columns otherwise."""
    first_names = list(map(plain, first.names))
    second_names = list(map(plain, second.names))
    return len(first_names) == len(second_names) and first_names != second_names


def _fit_given_names(path: Path, lines: dict[int, str], wanted: Wanted) -> _Header:
    """Find the rows and the separator, for the names that the user gave.

    The rows begin with the first line that is mostly numbers and has a field for each name. Any
    header is passed over.
    """
    names = list(wanted.given)
    if not wanted.is_met_by(names):
        raise UserError(f"--columns must name {wanted.in_words}; give any other name to the rest")
    line_above = 0
    for number, line in islice(lines.items(), _LINES_ABOVE_HEADER):
        if _is_comment(line):
            continue
        fitting = {}  # The count of numbers under each separator that gives a field for each name.
        other_lengths = []
        for separator in _SEPARATORS:
            fields = _fields(_REMARK.sub("", line), separator)
            if not _has_numbers(fields):
                continue
            if len(fields) == len(names):
                fitting[separator] = _count_numbers(fields)
            elif _count_numbers(fields) == len(fields):
                other_lengths.append(len(fields))
        if fitting:
            return _Header(line_above, max(fitting, key=fitting.__getitem__), names)
        if other_lengths:
            raise UserError(
                f"{path}: row {number} has {max(other_lengths)} fields, and --columns names "
                f"{len(names)}; name every one, with any name for those that are not used"
            )
        line_above = number
    raise UserError(f"{path} has no row of {len(names)} numbers near its top")


def _split_rows(path: Path, rows: dict[int, str], separator: str, count: int) -> pd.DataFrame:
    """Split the rows into `count` columns of text, and refuse rows that do not fit."""
    whole = "\n".join(rows.values())
    numbers = list(rows)
    if '"' in whole:  # Left open, a quotation mark would swallow the rows below it.
        unclosed = [number for number, line in rows.items() if line.count('"') % 2]
        if unclosed:
            raise UserError(f"{path}: row {unclosed[0]} has a quotation mark that is not closed")
    try:
        # One spare column takes a trailing separator, or shows a row that is too long.
        text = _read_csv(whole, separator, count + 1)
        spare = text.pop(count).to_numpy()
        too_long = [numbers[index] for index in spare.nonzero()[0] if spare[index].strip()]
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        text = pd.DataFrame()
        too_long = [number for number in numbers if len(_fields(rows[number], separator)) > count]
    if too_long:
        raise UserError(
            f"{path}: row {too_long[0]} has more fields than there are columns; with decimal "
            "commas, separate the fields by semicolons or tabs"
        )
    if len(text) != len(rows):
        raise UserError(f"{path} has quotation marks inside its fields; remove them")
    text.index = pd.Index(numbers)
    if separator == " ":  # Spaces cannot show which field is missing, or which name has two words.
        too_short = text.index[text[count - 1] == ""]
        if len(too_short):
            raise UserError(
                f"{path}: the header has {count} words, and row {too_short[0]} has fewer fields. "
                "Write each name as one word, as in time_s, or list the columns with --columns"
            )
    return text.map(cells.unescaped) if "'" in whole else text


def _read_csv(rows: str, separator: str, columns: int) -> pd.DataFrame:
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        return pd.read_csv(
            io.StringIO(rows),
            sep=r"\s+" if separator == " " else separator,
            names=range(columns),
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )


def _fields(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return fields[:-1] if fields and not fields[-1].strip() else fields


def _count_numbers(fields: list[str]) -> int:
    return sum(bool(re.fullmatch(NUMBER, field.strip())) for field in fields)


def _has_numbers(fields: list[str]) -> bool:
    """Return whether most of the fields are numbers."""
    return 2 * _count_numbers(fields) > len(fields)


def _is_comment(line: str) -> bool:
    return line.lstrip(' \t"').startswith("#")
