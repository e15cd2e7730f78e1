"""The sweep key `[[grids]]`, by which one file asks for the union of several grids."""

from collections.abc import Iterator

from hpc.sweeps import sweep_file
from hpc.sweeps.sweep_file import Table
from observables.experiment import limits
from observables.experiment.settings import SECTIONS
from observables.support.errors import UserError

_SIZES = ("primes", "sizes")


def documents(document: Table) -> Iterator[Table]:
    """Yield a whole document for each grid of a sweep file. A file without `grids` has one."""
    top = dict(document)
    grids = top.pop("grids", [{}])
    if not (isinstance(grids, list) and grids and all(isinstance(x, dict) for x in grids)):
        raise UserError("grids must be one or more tables, each under the heading [[grids]]")
    if any("name" in grid for grid in grids):
        raise UserError("a grid has no name of its own; give name at the top of the file")
    limits.check_count(len(grids))
    return (_laid_over(top, grid) for grid in grids)


def _laid_over(top: Table, grid: Table) -> Table:
    """Override the top level's keys. The settings of a section are overridden one by one."""
    replaced = _SIZES if grid.keys() & _SIZES else ()
    whole = {key: value for key, value in top.items() if key not in replaced} | grid
    for name in SECTIONS:
        if isinstance(top.get(name), dict) and isinstance(grid.get(name), dict):
            whole[name] = sweep_file.merged(top[name], grid[name])
    return whole
