"""The functions for notebooks. `fss` exports them."""

from pathlib import Path

import pandas as pd

from fss.data import grid_sources, sweep_tables
from fss.data.columns import Columns
from fss.data.sweep_tables import GRID_KEYS, Tables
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
    root: str | Path = layout.DEFAULT_ROOT,
) -> Trajectories:
    """Every log of one condition. Name the operation, decay or variant if the sweep has several."""
    root = Path(root)
    entry = manifest.read(root, sweep).find(p, fraction, operation, weight_decay, variant)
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

    In a seed table the size is `p`, the control is `fraction`, and `value` may name any column,
    one of your own included; it defaults to `htc`.
    """
    columns, frame = Columns(size, control, seed, value), frame.reset_index(drop=True)
    if grid_sources.is_seed_table(frame, columns):
        found = grid_sources.from_seed_table(frame, "", value)
    else:
        found = [grid_sources.from_samples(frame, "", columns)]
    if len(found) != 1:
        raise UserError(
            f"these rows hold {len(found)} grids, not one; select one by {', '.join(GRID_KEYS)}"
        )
    return Verdict.of(analysis.analyse(found[0], rules or Rules(), dimension))
