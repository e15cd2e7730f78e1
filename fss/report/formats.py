"""Tables of text, written for the terminal or as Markdown, CSV or LaTeX."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

from fss.data import cells
from fss.verdict.phrases import UNKNOWN

BLANK = "–"
_EMPTY = ("", BLANK, UNKNOWN)


@dataclass(frozen=True)
class Table:
    """A table of text, which escapes its cells so that no format reads them as markup or code."""

    name: str
    """The name of its files, without their extension."""
    header: list[str]
    rows: list[list[str]]
    keys: int = 1
    """The number of leading columns that only say what a row is about."""

    @property
    def file(self) -> str:
        return f"{self.name}.csv"

    def pruned(self) -> "Table":
        """Return the table without the rows and the columns in which nothing is determined."""
        rows = [row for row in self.rows if any(cell not in _EMPTY for cell in row[self.keys :])]
        kept = [
            index
            for index in range(len(self.header))
            if index < self.keys or any(row[index] not in _EMPTY for row in rows)
        ]
        header = [self.header[index] for index in kept]
        return replace(self, header=header, rows=[[row[index] for index in kept] for row in rows])

    def without_unnamed(self) -> "Table":
        """Return the table without the column of a size or a control that the data lack."""
        kept = [index for index, heading in enumerate(self.header) if heading]
        return replace(
            self,
            header=[self.header[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
            keys=sum(index < self.keys for index in kept),
        )

    def terminal(self) -> str:
        return self._lay_out("simple", _one_line)

    def markdown(self) -> str:
        return self._lay_out("github", escape)

    def latex(self) -> str:
        return self._lay_out("latex_raw", _as_latex) + "\n"

    def csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows(map(cells.escaped, row) for row in (self.header, *self.rows))
        return file.getvalue()

    def files(self) -> dict[str, bytes]:
        """Return the contents of the table's CSV and LaTeX files, by name."""
        return {self.file: self.csv().encode(), f"{self.name}.tex": self.latex().encode()}

    def _lay_out(self, style: str, write_cell: Callable[[str], str]) -> str:
        header = [write_cell(cell) for cell in self.header]
        rows = [[write_cell(cell) for cell in row] for row in self.rows]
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
