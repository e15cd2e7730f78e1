"""A table of text, and its forms: terminal, Markdown, CSV and LaTeX. Text stays text in each."""

import csv
import io
import re
from dataclasses import dataclass

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate


@dataclass(frozen=True)
class Table:
    name: str
    """Of its files."""
    header: list[str]
    rows: list[list[str]]

    def terminal(self) -> str:
        return self._as("simple", [list(map(_one_line, row)) for row in (self.header, *self.rows)])

    def markdown(self) -> str:
        return self._as("github", [list(map(escape, row)) for row in (self.header, *self.rows)])

    def latex(self) -> str:
        lines = [list(map(_as_latex, row)) for row in (self.header, *self.rows)]
        return self._as("latex_raw", lines) + "\n"

    def csv(self) -> str:
        file = io.StringIO()
        csv.writer(file).writerows(map(_as_cell, row) for row in (self.header, *self.rows))
        return file.getvalue()

    def files(self) -> dict[str, bytes]:
        return {f"{self.name}.csv": self.csv().encode(), f"{self.name}.tex": self.latex().encode()}

    @staticmethod
    def _as(style: str, lines: list[list[str]]) -> str:
        header, *rows = lines
        return str(tabulate(rows, header, tablefmt=style, disable_numparse=True))


def escape(text: str) -> str:
    """For Markdown. Brackets and underscores are escaped only where they could form markup."""
    return re.sub(
        r"[\\`*<>|#&$~]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text)
    )


def _as_latex(text: str) -> str:
    # The braces keep a row's first [ or * from being read as part of the line break before it.
    return "{" + unicode_to_latex(_one_line(text), unknown_char_warning=False) + "}"


def _as_cell(text: str) -> str:
    """A spreadsheet would run some texts as formulas. Our own negative numbers are left alone."""
    return f"'{text}" if re.match(r"\s*([=+@]|-(?![\d\s.,eE+\[\]-]*$))", text) else text


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
