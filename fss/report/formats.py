"""Tables of text, written for the terminal or as Markdown, CSV or LaTeX."""

import csv
import io
import re
from dataclasses import dataclass, field, replace

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from fss.data import cells
from fss.verdict.phrases import UNKNOWN

_EMPTY = ("", "–", UNKNOWN)


@dataclass(frozen=True)
class Table:
    """A table of text, which escapes its cells so that no format reads them as markup or code."""

    name: str
    """The name of its files, without their extension."""
    header: list[str]
    rows: list[list[str]]
    wording: dict[str, str] = field(default_factory=dict)
    """What readers see in place of some headings. The CSV file keeps them, for programs."""
    keys: int = 1
    """The number of leading columns that only say what a row is about."""

    def pruned(self) -> "Table":
        """Return the table without the rows and the columns in which nothing is determined."""
        rows = [row for row in self.rows if any(x not in _EMPTY for x in row[self.keys :])]
        kept = [
            index
            for index in range(len(self.header))
            if index < self.keys or any(row[index] not in _EMPTY for row in rows)
        ]
        header, *rows = ([row[index] for index in kept] for row in (self.header, *rows))
        return replace(self, header=header, rows=rows)

    def terminal(self) -> str:
        return self._as("simple", [list(map(_one_line, row)) for row in self._worded()])

    def markdown(self) -> str:
        return self._as("github", [list(map(escape, row)) for row in self._worded()])

    def latex(self) -> str:
        lines = [list(map(_as_latex, row)) for row in self._worded()]
        return self._as("latex_raw", lines) + "\n"

    def csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows(map(cells.escaped, row) for row in (self.header, *self.rows))
        return file.getvalue()

    def files(self) -> dict[str, bytes]:
        """Return the contents of the table's CSV and LaTeX files, by name."""
        return {f"{self.name}.csv": self.csv().encode(), f"{self.name}.tex": self.latex().encode()}

    def _worded(self) -> list[list[str]]:
        """Return the header and the rows, with the `wording` of the headings of both."""
        rows = ([self.wording.get(first, first), *rest] for first, *rest in self.rows)
        return [[self.wording.get(name, name) for name in self.header], *rows]

    @staticmethod
    def _as(style: str, lines: list[list[str]]) -> str:
        header, *rows = lines
        return str(tabulate(rows, header, tablefmt=style, disable_numparse=True))


def escape(text: str) -> str:
    """Escape a text for Markdown, and put it on one line.

    Brackets and underscores are escaped only where they could form markup.
    """
    return re.sub(
        r"[\\`*<>|#&$~]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text)
    )


def _as_latex(text: str) -> str:
    # The braces keep a row's first [ or * from being read as part of the line break before it.
    return "{" + unicode_to_latex(_one_line(text), unknown_char_warning=False) + "}"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
