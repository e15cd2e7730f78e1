"""One table from several files, whose names may hold the size and the control."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fss.data import table_numbers, table_reader
from fss.data.columns import Columns
from fss.data.table_reader import Wanted
from observables.support.errors import UserError

_IN_A_NAME = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_FIELDS = ("size", "control")


@dataclass(frozen=True)
class TableFiles:
    """The files that a user gave as one table, and how to read them."""

    paths: Sequence[Path]
    columns: Sequence[str] = ()
    """The names of the columns, for files without a header."""
    pattern: str | None = None
    """Where a file's name holds its size or control, as in `m_L{size}_T{control}.dat`."""

    @property
    def name(self) -> str:
        """The table's name in a report: the one file's stem, or else the first file's folder."""
        first = Path(self.paths[0].name.removesuffix(".gz")).stem
        return first if len(self.paths) == 1 else self.paths[0].resolve().parent.name or "table"

    @property
    def label(self) -> str:
        """How an error's message refers to the files."""
        more = f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        return f"{self.paths[0]}{more}"

    def read(self, layouts: Sequence[Sequence[str]], names: Columns) -> pd.DataFrame:
        """Read the files as one table of text, which has the columns of one of `layouts`.

        A row's index is its line number, with its file if there are several.
        """
        parts: list[pd.DataFrame] = []
        rows = 0
        for path in dict.fromkeys(self.paths):
            known = self._from_name(path, names)
            text = table_reader.read(path, Wanted(layouts, self.columns, list(known)))
            if both := [name for name in known if name in text]:
                raise UserError(f"{path} has {both[0]} in its name and in a column; use only one")
            if parts and set(text) | set(known) != set(parts[0]):
                raise UserError(f"{path} has other columns than {self.paths[0]}")
            if len(self.paths) > 1:
                text.index = text.index.astype(str) + f" of {path}"
            parts.append(text.assign(**known))
            rows += len(text)
            if rows > table_reader.MAX_ROWS:
                raise UserError(f"the files are over the limit of {table_reader.MAX_ROWS:,} rows")
        return pd.concat(parts)

    def _from_name(self, path: Path, names: Columns) -> dict[str, float]:
        """Return the size and control that the pattern finds in the path, by column name."""
        if self.pattern is None:
            return {}
        column_of = {"size": names.size, "control": names.control}
        match = re.search(_expression(self.pattern, column_of), path.absolute().as_posix())
        if not match:
            raise UserError(f"the name {path} does not end as --pattern {self.pattern} does")
        values = {column_of[key]: float(text) for key, text in match.groupdict().items()}
        if not all(abs(value) <= table_numbers.MAX_MAGNITUDE for value in values.values()):
            raise UserError(f"the name {path} holds a number that is too large")
        return values


def _expression(pattern: str, names: dict[str, str]) -> str:
    """Translate a `--pattern` into a regular expression with the groups `size` and `control`.

    A field in braces goes by its role or by its column's name, and * stands for any text but a
    slash.
    """
    roles = {f"{{{name}}}": role for role in _FIELDS for name in (names[role], role)}
    parts = []
    used = []
    for part in re.split(r"(\{[^{}]*\}|\*+)", pattern.removeprefix("./")):
        if part in roles and roles[part] not in used:
            used.append(roles[part])
            parts.append(rf"(?<![\d])(?P<{roles[part]}>{_IN_A_NAME})(?!\d)")
        elif part.startswith("{"):
            raise UserError(f"--pattern may hold {{size}} and {{control}} once each, not {part}")
        else:
            parts.append("[^/]*?" if part.startswith("*") else re.escape(part))
    if not used:
        raise UserError("--pattern needs {size} or {control}, as in 'm_L{size}.dat'")
    return f"(?:^|/){''.join(parts)}$"
