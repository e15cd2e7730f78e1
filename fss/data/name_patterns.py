"""A `--pattern`, which reads a size, a control, a seed or other columns from a name."""

import re
from collections.abc import Collection
from typing import NamedTuple

from fss.data.columns import Columns, plain
from observables.support.errors import UserError

_NUMBER = r"(?<!\d)(-?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?)(?!\d)"
_WITH_P = r"\d+p\d+"
"""A name often has a p for the decimal point, as in wd0p3."""
_CONTROL = _NUMBER.replace("(?:", f"(?:{_WITH_P}|", 1)
_WHOLE = r"(?!(?<=\d)\d)"
_TEXT = f"{_WHOLE}([^/]+?){_WHOLE}"
"""Any text that splits no number, so that `{seed}*` reads all of 12."""
_SUFFIXES = r"(?:\.[A-Za-z]\w*)*"


class Match(NamedTuple):
    """What a pattern found in a name."""

    run: str
    """The name up to the end of the pattern. Files that share it belong to one run."""
    columns: dict[str, str]


class Pattern:
    """A pattern that matches the end of a name, or that of one of its folders.

    A field in braces goes by its role or by its column's name, and * stands for any text but a
    slash. `labels` are the further columns that it may name. A file's suffix may be left out.
    """

    def __init__(self, text: str, columns: Columns, labels: Collection[str] = ()) -> None:
        self.text = text
        self.fields: list[str] = []
        """The columns that it gives, in its own order."""
        column_of = {plain(label): label for label in labels}
        for role in ("size", "control", "seed"):
            column = getattr(columns, role)
            column_of[role] = column
            column_of[plain(column)] = column
        parts = []
        for part in re.split(r"(\{[^{}]*\}|\*+)", text.removeprefix("./").rstrip("/")):
            if not part.startswith("{"):
                parts.append("[^/]*?" if part.startswith("*") else re.escape(part))
                continue
            column = column_of.get(plain(part[1:-1]))
            if column is None or column in self.fields:
                raise UserError(
                    "--pattern may hold {size}, {control}, {seed} and the columns of --by and "
                    f"--where once each, not {part}; write * for any other text"
                )
            self.fields.append(column)
            parts.append({columns.size: _NUMBER, columns.control: _CONTROL}.get(column, _TEXT))
        if not self.fields:
            raise UserError("--pattern needs {size}, {control} or {seed}, as in 'm_L{size}.dat'")
        self._expression = re.compile(f"((?:.*/)?{''.join(parts)}){_SUFFIXES}(?:/.*)?")

    def match(self, name: str) -> Match | None:
        if not (found := self._expression.fullmatch(name)):
            return None
        run, *entries = found.groups()
        entries = [
            entry.replace("p", ".") if re.fullmatch(_WITH_P, entry) else entry for entry in entries
        ]
        return Match(run, dict(zip(self.fields, entries, strict=True)))
