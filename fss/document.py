"""A table of text, and its forms: terminal, Markdown, CSV and LaTeX. Text stays text in each."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from observables import atomic

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "–": "--"},
    **{"Δ": r"$\Delta$", "γ": r"$\gamma$", "ν": r"$\nu$", "β": r"$\beta$", "ω": r"$\omega$"},
    **{"χ": r"$\chi$", "₄": "$_4$", "±": r"$\pm$", "−": "$-$", "×": r"$\times$"},
    **{"⟨": r"$\langle$", "⟩": r"$\rangle$", "f_c": "$f_c$"},
}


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
        pattern = re.compile("|".join(map(re.escape, sorted(_LATEX, key=len, reverse=True))))
        lines = [
            [pattern.sub(lambda match: _LATEX[match[0]], _one_line(text)) for text in row]
            for row in (self.header, *self.rows)
        ]
        return self._as("latex_raw", lines) + "\n"

    def csv(self) -> str:
        file = io.StringIO()
        for row in (self.header, *self.rows):
            # A spreadsheet would run these as formulas. Our own negative numbers are left alone.
            risky = (re.match(r"\s*([=+@]|-(?![\d\s.,eE+\[\]-]*$))", text) for text in row)
            csv.writer(file).writerow(
                "'" * bool(r) + text for r, text in zip(risky, row, strict=True)
            )
        return file.getvalue()

    def save(self, folder: Path) -> None:
        atomic.replace(folder / f"{self.name}.csv", self.csv())
        atomic.replace(folder / f"{self.name}.tex", self.latex())

    @staticmethod
    def _as(style: str, lines: list[list[str]]) -> str:
        return str(tabulate(lines[1:], lines[0], tablefmt=style, disable_numparse=True))


def escape(text: str) -> str:
    """For Markdown. Brackets and underscores are escaped only where they could form markup."""
    return re.sub(
        r"[\\`*<>|#&$~]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text)
    )


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
