"""The functions for notebooks. `fss` exports them."""

from pathlib import Path

import pandas as pd

from fss.data import grid_sources, sweep_tables
from fss.data.columns import Columns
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
    columns, frame = Columns(size, control, seed, value), frame.reset_index(drop=True)
    if grid_sources.is_seed_table(frame, columns):
        found = grid_sources.from_seed_table(frame, "", columns)
    else:
        found = [grid_sources.from_samples(frame, "", columns)]
    if len(found) != 1:
        raise UserError(
            f"these rows hold {len(found)} grids, not one; select one of "
            + ", ".join(repr(grid.title) for grid in found[:8])
        )
    return Verdict.of(analysis.analyse(found[0], rules or Rules(), dimension))
