"""The choice of a seed table's size and control columns, and of those that tell grids apart."""

import pandas as pd

from fss.data.columns import Columns
from fss.data.ensembles import scanned_in
from observables.experiment.axes import COORDINATES, Axes
from observables.support.errors import UserError

NAMES = ["sweep", "variant", "operation"]
"""The columns of text that always tell grids apart."""


def named_axes(columns: Columns, otherwise: Axes | None = None) -> Axes:
    """Take the axes from the user's column names, or else from `otherwise` or the paper."""
    size, control = otherwise or Axes()
    if columns.size == control:
        control = Axes().control
    if columns.size != Columns.size:
        size = columns.size
    if columns.control != Columns.control:
        control = "fraction" if columns.control == "f" else columns.control
    if size == control:
        raise UserError(f"{size} cannot be both the size and the control; name another for one")
    return Axes(size, control)


def axes_of_design(table: pd.DataFrame) -> Axes:
    """Return the axes that a sweep's conditions suggest.

    If they vary p and just one other coordinate, that one is the control.
    """
    others = [name for name in (*COORDINATES, *scanned_in(table)) if name != "p" and name in table]
    varied = [name for name in others if table.groupby(NAMES)[name].nunique().gt(1).any()]
    if table["p"].nunique() > 1 and len(varied) == 1:
        return Axes("p", varied[0])
    return Axes()


def fixed_in(table: pd.DataFrame, axes: Axes) -> list[str]:
    """Return the coordinates that are not axes. Each combination of their values is a grid.

    The coordinates are p, the fraction, the weight decay and any scanned setting.
    """
    coordinates = [*COORDINATES, *scanned_in(table)]
    fixed = [name for name in coordinates if name not in axes]
    for axis, usual in zip(axes, Axes(), strict=True):
        if axis not in table:
            raise UserError(f"there is no column {axis!r}; the axes are {', '.join(coordinates)}")
        if axis not in coordinates:
            fixed.remove(_replaced_by(axis, usual, table, coordinates, fixed))
    return fixed


def _replaced_by(
    axis: str, usual: str, table: pd.DataFrame, coordinates: list[str], free: list[str]
) -> str:
    """Return the coordinate for which a derived axis stands in, as a column of p² does for p.

    It is the one among `free` with which the axis changes. The `usual` coordinate is tried first.
    """

    def varies_within(keys: list[str]) -> bool:
        return bool((table.groupby([*NAMES, *keys])[axis].nunique() > 1).any())

    if varies_within(coordinates):
        raise UserError(f"{axis} differs between the seeds of one condition, so it can be no axis")
    candidates = sorted(free, key=lambda name: name != usual)
    for candidate in candidates:
        others = [name for name in coordinates if name != candidate]
        if varies_within(others):
            return candidate
    return candidates[0]
