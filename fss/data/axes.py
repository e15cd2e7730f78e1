"""Which columns of a seed table are a grid's size and control, and which tell grids apart."""

from typing import NamedTuple

import pandas as pd

from fss.data.columns import Columns
from fss.data.ensembles import scanned_in
from observables.support.errors import UserError

NAMES = ["sweep", "variant", "operation"]


class Axes(NamedTuple):
    size: str = "p"
    control: str = "fraction"

    @classmethod
    def named(cls, columns: Columns) -> "Axes":
        """Whatever the user has not named is the paper's."""
        size = "p" if columns.size == Columns.size else columns.size
        control = "fraction" if columns.control in (Columns.control, "f") else columns.control
        if size == control:
            raise UserError(f"{size} cannot be both the size and the control; name another for one")
        return cls(size, control)

    def fixed_in(self, table: pd.DataFrame) -> list[str]:
        """The coordinates that are no axis. Each of their values has a grid of its own."""
        coordinates = ["p", "fraction", "weight_decay", *scanned_in(table)]
        fixed = [name for name in coordinates if name not in self]
        for axis, usual in zip(self, Axes(), strict=True):
            if axis not in table:
                raise UserError(
                    f"there is no column {axis!r}; the axes are {', '.join(coordinates)}"
                )
            if axis not in coordinates:
                fixed.remove(_replaced_by(axis, usual, table, coordinates, fixed))
        return fixed


def _replaced_by(
    axis: str, usual: str, table: pd.DataFrame, coordinates: list[str], free: list[str]
) -> str:
    """A column such as p² stands in for the coordinate that it changes with."""

    def varies_within(keys: list[str]) -> bool:
        return bool((table.groupby([*NAMES, *keys])[axis].nunique() > 1).any())

    if varies_within(coordinates):
        raise UserError(f"{axis} differs between the seeds of one condition, so it can be no axis")
    candidates = sorted(free, key=lambda name: name != usual)
    changing = (x for x in candidates if varies_within([name for name in coordinates if name != x]))
    return next(changing, candidates[0])
