"""One table from several files or folders, whose names may hold some of its columns."""

import argparse
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from fss.data import columns as column_flags
from fss.data import log_formats, table_numbers, table_reader
from fss.data.column_roles import CLOCKS
from fss.data.columns import Columns, Reading, folded, natural_order
from fss.data.name_patterns import Pattern
from fss.data.table_reader import MAX_LINES, Wanted
from observables.support import amounts
from observables.support.errors import UserError

MAX_ROWS = 2_000_000
"""The limit of a table that is no history, and is held as text."""
MAX_FILES = 50_000
MAX_EVENT_BYTES = 1_000_000_000
SEED_TABLE = ("operation", "p", "fraction", "seed", "htc")
"""The columns by which a seed table is recognised."""


class Part(NamedTuple):
    """Some rows that have one source: a file, or a run in a chart."""

    rows: pd.DataFrame
    source: str
    """How a message names it."""
    run: str
    """The name of its run, for a table that has no seeds."""
    known: dict[str, str]
    """The columns that its name gives."""

    @property
    def columns(self) -> list[str]:
        return [*self.rows.columns, *self.known]

    def located(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Give some of its rows all the columns, and an index that names their source."""
        return rows.assign(**self.known).set_axis([f"{row} of {self.source}" for row in rows.index])


@dataclass(frozen=True)
class TableFiles:
    """The files and folders that a user gave as one table, and how to read them."""

    paths: Sequence[Path]
    columns: Columns = Columns()
    reading: Reading = Reading()
    header: Sequence[str] = ()
    """The names of the columns, for files without a header."""
    pattern: str | None = None
    where: Sequence[str] = ()
    """The rows to take, as texts of the form `COLUMN=VALUE`. One column may have several."""
    others: Sequence[Sequence[str]] = ()
    """Further sets of columns that the caller can use."""

    @property
    def name(self) -> str:
        """The table's name in a report: the one file's stem, or else the folder of them all."""
        first = self.paths[0].resolve()
        if len(self.paths) == 1:
            return first.name if first.is_dir() else Path(first.name.removesuffix(".gz")).stem
        last = self.paths[-1].resolve()
        return next(folder.name for folder in first.parents if folder in last.parents) or "table"

    @property
    def label(self) -> str:
        """How an error's message refers to the files."""
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.paths[0]}{more}"

    @cached_property
    def files(self) -> list[Path]:
        """The files, with a restarted run's later ones after its earlier ones."""
        found = {file for path in self.paths for file in self._files_in(path)}
        if len(found) > MAX_FILES:
            raise UserError(f"{len(found):,} files are over the limit of {MAX_FILES:,}")
        return sorted(found, key=lambda path: natural_order(path.as_posix()))

    @property
    def provenance(self) -> str:
        """The sentence that names the files, with the hash of their contents in order."""
        digest = hashlib.sha256()
        for path in self.files:
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
        source = f"the table {self.files[0].name}"
        if len(self.files) > 1:
            source = f"{len(self.files):,} files of {self.name}"
        rows = f", where {' and '.join(self.where)}" if self.where else ""
        return f"From {source}{rows}, SHA-256 {digest.hexdigest()}."

    def check_size(self) -> None:
        """Raise `UserError` if the files are too large, which is quicker to count than parse."""
        lines = 0
        event_bytes = 0
        for path in self.files:
            if log_formats.format_of(path) == "TensorBoard":
                event_bytes += path.stat().st_size
                continue
            for text in table_reader.read_text(path):
                lines += text.count("\n")
                if lines > MAX_LINES:
                    raise UserError(
                        f"the logs are over the limit of {MAX_LINES:,} lines; thin them"
                    )
        if event_bytes > MAX_EVENT_BYTES:
            raise UserError(
                f"the events take {amounts.size(event_bytes)}, and the limit is "
                f"{amounts.size(MAX_EVENT_BYTES)}; give fewer runs, or export their scalars as CSV"
            )

    def parts(self, files: Sequence[Path] | None = None, as_logs: bool = False) -> Iterator[Part]:
        """Read these files, or all, and yield the rows that `where` selects.

        Columns are named as the user spelt them, or else in their `plain` form. Read `as_logs`, a
        file may end anywhere, and one without rows gives an empty part.
        """
        known = self._pattern.fields if self._pattern else ()
        wanted = Wanted(self._layouts, self.header, known, may_be_cut=as_logs)
        for path in files or self.files:
            is_empty = True
            for block in log_formats.read(path, wanted):
                if block.rows.empty:
                    continue
                is_empty = False
                part = self._named(block, path, wanted)
                if part and len(rows := self._selected(part)):
                    yield part._replace(rows=rows)
            if is_empty and as_logs:
                part = self._named(log_formats.Block(pd.DataFrame()), path, wanted)
                if part and self._is_selected_by_name(part):
                    yield part

    def read(self) -> pd.DataFrame:
        """Read the files as one table of text, whose index says where each row stands."""
        tables: list[pd.DataFrame] = []
        count = 0
        for part in self.parts():
            if tables and set(part.columns) != set(tables[0]):
                raise UserError(f"{part.source} has other columns than {self.files[0]}")
            is_alone = part.source == str(self.paths[0]) and len(self.files) == 1
            tables.append(part.rows.assign(**part.known) if is_alone else part.located(part.rows))
            count += len(part.rows)
            if count > MAX_ROWS:
                raise UserError(f"{self.label} is over the limit of {MAX_ROWS:,} rows; thin it")
        if not tables:
            raise self.no_rows()
        return pd.concat(tables)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Begin the message of any `UserError` with `label`, unless it names a file already."""
        try:
            yield
        except UserError as error:
            if any(str(error).startswith(str(path)) for path in self.paths):
                raise
            raise UserError(f"{self.label}: {error}") from error

    def no_rows(self) -> UserError:
        if self.where:
            return UserError(f"{self.label}: no row has {' and '.join(self.where)}")
        if self._pattern:
            return UserError(f"{self.label} has no rows of a run named as --pattern {self.pattern}")
        return UserError(f"{self.label} has no rows")

    @cached_property
    def _selection(self) -> dict[str, list[str]]:
        values: dict[str, list[str]] = {}
        for text in self.where:
            name, is_complete, value = text.partition("=")
            if not is_complete:
                raise UserError(f"--where {text}: write it as optimiser=adamw")
            values.setdefault(name.strip(), []).append(value.strip())
        return values

    @cached_property
    def _pattern(self) -> Pattern | None:
        if self.pattern is None:
            return None
        start = [self.reading.start] if self.reading.start else []
        return Pattern(self.pattern, self.columns, [*start, *self.reading.by, *self._selection])

    @cached_property
    def _layouts(self) -> list[Sequence[str]]:
        """A header names the axes, the value and something more, or a time."""
        size, control, seed, value = self.columns.names
        companions = [size, control, seed, *self.reading.names, *self._selection]
        layouts: list[Sequence[str]] = [self.columns.names, [size, control], SEED_TABLE]
        layouts += self.others
        layouts += [[name, value] for name in companions]
        layouts += [[name] for name in (self.reading.time, *CLOCKS) if name]
        return layouts

    def _files_in(self, path: Path) -> list[Path]:
        """Return a file itself, or the logs in a folder and below it that the pattern matches."""
        if not path.is_dir():
            return [path]
        files = [file for file in path.rglob("*") if file.is_file()]
        files = [file for file in files if "/." not in f"/{file.relative_to(path)}"]
        if self._pattern:
            matches = {file: self._pattern.match(file.absolute().as_posix()) for file in files}
            runs = {file: match.run for file, match in matches.items() if match}
            if not runs:
                raise UserError(f"no name in {path} ends as --pattern {self.pattern} does")
            named = [file for file, run in runs.items() if run.endswith(f"/{file.name}")]
            if not (files := [*named, *_logs_among(list(runs))]):
                raise UserError(
                    f"{min(runs)} is not named as a log usually is; if it is one, end --pattern "
                    "as its name ends"
                )
            return files
        files = _logs_among(files)
        by_format = {log_formats.format_of(file): file for file in files}
        if len(by_format) != 1:
            found = " and ".join(map(str, by_format.values())) or "no CSV, JSON or events"
            raise UserError(f"{path} holds {found}; choose its files with --pattern, or list them")
        return files

    def _named(self, block: log_formats.Block, path: Path, wanted: Wanted) -> Part | None:
        """Name a block's columns and its run. Of a chart, the pattern selects the runs."""
        source = f"{path} ({block.run})" if block.run else str(path)
        rows = block.rows.set_axis(wanted.names_of(block.rows.columns.astype(str), source), axis=1)
        if not rows.columns.is_unique:
            rows = rows.loc[:, ~rows.columns.duplicated()]
        is_in_folder = log_formats.format_of(path) == "TensorBoard"
        name = block.run or path.absolute().as_posix()
        if self._pattern is None:
            return Part(rows, source, str(path.parent) if is_in_folder else name, {})
        match = self._pattern.match(name)
        if match is None and block.run:
            return None
        if match is None:
            raise UserError(f"the name {path} does not end as --pattern {self.pattern} does")
        for column, entry in match.columns.items():
            if column in rows and not _are_among(rows[column].dropna(), [entry]).all():
                raise UserError(f"{source} has another {column} in its name than in its column")
        return Part(rows.drop(columns=list(match.columns), errors="ignore"), source, *match)

    def _is_selected_by_name(self, part: Part) -> bool:
        return all(
            _are_among(pd.Series([part.known[name]]), values).all()
            for name, values in self._selection.items()
            if name in part.known
        )

    def _selected(self, part: Part) -> pd.DataFrame:
        rows = part.rows
        for name, values in self._selection.items():
            if name not in part.columns:
                raise UserError(f"--where {name}=…: {part.source} has no such column")
            column = pd.Series(part.known[name], rows.index) if name in part.known else rows[name]
            rows = rows[_are_among(column, values)]
        return rows


def _logs_among(files: list[Path]) -> list[Path]:
    """Keep the files that are named as logs. Beside other logs, JSON holds settings or results."""
    logs = [file for file in files if log_formats.format_of(file)]
    return [file for file in logs if log_formats.format_of(file) != "JSON"] or logs


def _are_among(column: pd.Series, values: Sequence[str]) -> np.ndarray:
    """Tell which entries equal one of the values, as numbers or in any letter case."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    entries = table_numbers.as_text(pd.Series(distinct))
    numbers = np.isin(table_numbers.parse(entries), table_numbers.parse(pd.Series(values)))
    texts = entries.map(folded).isin([folded(value) for value in values]).to_numpy()
    return (numbers | texts)[codes]


def from_flags(
    paths: Sequence[Path], flags: argparse.Namespace, others: Sequence[Sequence[str]] = ()
) -> TableFiles:
    return TableFiles(
        paths=paths,
        columns=column_flags.from_flags(flags),
        reading=column_flags.reading_from_flags(flags),
        header=flags.columns,
        pattern=flags.pattern,
        where=flags.where,
        others=others,
    )
