"""The functions for notebooks. `fss` exports them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fss.collapse import loading, result
from fss.collapse.result import Collapse
from fss.data import grid_sources, sweep_tables
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.data.sweep_tables import Tables
from fss.notebook import Verdict
from fss.verdict import analysis
from fss.verdict.rules import Rules
from observables.files import condition_file, layout, manifest
from observables.support.errors import UserError
from observables.trajectory import Trajectories


def load_tables(sweep: str, *, root: str | Path = layout.DEFAULT_ROOT) -> Tables:
    """A sweep's tables, aggregated first if they are stale."""
    return sweep_tables.load(Path(root), manifest.read(Path(root), sweep))


def load_trajectories(
    sweep: str,
    p: int,
    fraction: float,
    *,
    operation: str | None = None,
    weight_decay: float | None = None,
    variant: str | None = None,
    scan: dict[str, float] | None = None,
    root: str | Path = layout.DEFAULT_ROOT,
) -> Trajectories:
    """Every log of one condition. Name whatever else the sweep has several of."""
    root = Path(root)
    entry = manifest.read(root, sweep).find(p, fraction, operation, weight_decay, variant, scan)
    path = condition_file.existing(root, entry.condition)
    return condition_file.read_trajectories(path, entry.condition)


def run_chain(
    frame: pd.DataFrame,
    *,
    size: str = "size",
    control: str = "control",
    seed: str = "seed",
    value: str = "value",
    dimension: float | None = None,
    rules: Rules | None = None,
) -> Verdict:
    """Both verdicts on one grid: any table of samples, or rows of a seed table.

    In a seed table the size is `p`, the control `fraction` and the value `htc`, unless they name
    other columns. Your own columns will do.
    """
    grid = _only_grid(_flattened(frame), Columns(size, control, seed, value))
    return Verdict.of(analysis.analyse(grid, rules or Rules(), dimension))


def fit_collapse(
    frame: pd.DataFrame | pd.Series,
    *,
    size: str = "size",
    control: str = "control",
    seed: str = "seed",
    value: str = "value",
    sizes: Sequence[float] | None = None,
    window: tuple[float, float] | None = None,
    critical: float | None = None,
    inv_nu: float | None = None,
    beta_over_nu: float | None = None,
) -> Collapse:
    """What `python -m fss.collapse` does: for samples, or for the columns `mean` and `err`.

    The size and the control may be levels of the index.
    """
    columns = Columns(size, control, seed, value)
    table = _flattened(frame if isinstance(frame, pd.DataFrame) else frame.to_frame(value))
    if loading.holds_means(table, columns):
        points, labels = loading.of_table_of_means(table, columns, sizes), columns
    else:
        grid = _only_grid(table, columns, may_lack_seeds=True)
        points, labels = loading.of_samples(grid, sizes), grid.labels
    return result.fit(points, labels, (critical, inv_nu, beta_over_nu), window, sizes is not None)


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """With the index's named levels as columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _only_grid(frame: pd.DataFrame, columns: Columns, may_lack_seeds: bool = False) -> Grid:
    if not grid_sources.is_seed_table(frame, columns):
        return grid_sources.from_samples(frame, "", columns, may_lack_seeds)
    found = grid_sources.from_seed_table(frame, "", columns)
    if len(found) != 1:
        raise UserError(
            f"these rows hold {len(found)} grids, not one; select one of "
            + ", ".join(repr(grid.title) for grid in found[:8])
        )
    return found[0]
