"""The public functions for notebooks and scripts, which the package `fss` exports."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fss.collapse import loading, result
from fss.collapse.result import Collapse
from fss.data import logs, sweep_tables, table_grids
from fss.data.columns import MARK, Columns, Reading
from fss.data.grids import Grid
from fss.data.selection import Chosen, Selection
from fss.data.sweep_tables import Tables
from fss.notebook import Verdict, hand_over
from fss.verdict import analysis
from fss.verdict.rules import Rules
from observables.store import layout, manifest
from observables.support.errors import UserError
from observables.trajectory import Trajectories


def load_tables(sweep: str, *, root: str | Path = layout.DEFAULT_ROOT) -> Tables:
    """Load a sweep's results as pandas tables.

    The tables are first brought up to date with the sweep's condition files. If the root is
    writable, `seeds.csv` and `conditions.csv` are updated too.

    Args:
        sweep: The sweep's name.
        root: The folder that holds the sweep.

    Returns:
        The `Tables`. Its `seeds` can be passed to `run_chain` or `fit_collapse`, a grid at a time.

    Raises:
        UserError: If the root has no such sweep, or the sweep's manifest cannot be read.
    """
    return sweep_tables.load(Path(root), manifest.read(Path(root), sweep))


def load_curves(
    sweep: str | Sequence[str],
    *,
    primes: int | Sequence[int] | None = None,
    fractions: float | Sequence[float] | None = None,
    operations: str | Sequence[str] | None = None,
    weight_decays: float | Sequence[float] | None = None,
    variants: str | Sequence[str] | None = None,
    starts: str | Sequence[str] | None = None,
    scan: dict[str, float | Sequence[float]] | None = None,
    seeds: int | None = None,
    observables: str | Sequence[str] | None = None,
    max_gb: float = 2,
    root: str | Path = layout.DEFAULT_ROOT,
) -> pd.DataFrame:
    """Load every log of a sweep as one tidy table, whether its conditions are finished or not.

    Each argument that narrows the conditions takes one value or several. None takes them all.

    Args:
        sweep: The sweep's name, or the names of several.
        primes: The sizes to load, whether or not they are primes.
        fractions: The training fractions to load.
        operations: The operations to load, such as "add".
        weight_decays: The weight decays to load.
        variants: The names of the variants to load.
        starts: "random" or "generalised".
        scan: The values to load of scanned settings, such as `{"model.width": [32, 64]}`.
        seeds: Load only seeds 0 to `seeds` - 1.
        observables: The columns to load, by default all the numbers that are logged. They may also
            include summaries of the spectrum, such as "effective_rank", and numbers from
            `hpc.measure`, which have rows at the steps where they were measured.
        max_gb: The most memory that the table may take.
        root: The folder that holds the sweep.

    Returns:
        A row for each condition, seed and log. Its columns are those that name a condition in
        `Tables`, then `seed` and `step`, and then one for each observable. A condition without a
        file has no rows.

    Raises:
        UserError: If there is no such sweep, condition or observable, if an observable is an array,
            if no chosen condition has a file or one is damaged, or if the table would not fit in
            `max_gb` or in the free memory.
    """
    wanted = {
        "p": primes,
        "fraction": fractions,
        "operation": operations,
        "start": starts,
        "weight_decay": weight_decays,
        "variant": variants,
        **(scan or {}),
    }
    selection = Selection({name: _listed(values) for name, values in wanted.items()})
    chosen = selection.among(Path(root), _listed(sweep))
    names = logs.observables_of(Path(root), chosen, _listed(observables))
    return logs.tidy(Path(root), chosen, names, seeds, max_gb)


def _listed(values: Any) -> list[Any]:
    return [] if values is None else np.atleast_1d(values).tolist()


def load_trajectories(
    sweep: str,
    p: int,
    fraction: float,
    *,
    operation: str | None = None,
    weight_decay: float | None = None,
    variant: str | None = None,
    scan: dict[str, float] | None = None,
    start: str | None = None,
    root: str | Path = layout.DEFAULT_ROOT,
) -> Trajectories:
    """Load every log of every seed of one of a sweep's conditions.

    The arguments must match exactly one condition. None matches any value, so give `operation`,
    `weight_decay`, `variant`, `scan` or `start` only where the sweep has several.

    Args:
        sweep: The sweep's name.
        p: The condition's prime.
        fraction: Its training fraction, exactly as the sweep has it.
        operation: Its operation, such as "add".
        weight_decay: Its weight decay.
        variant: The name of its variant.
        scan: Its values of scanned settings, such as `{"model.width": 64}`.
        start: "random" or "generalised".
        root: The folder that holds the sweep.

    Returns:
        The `Trajectories` of all the seeds in the condition's file, finished or not. Its `values`
        has an array [seed, log, ...] for each observable. One from `hpc.measure` is NaN at the logs
        where it was not measured, and `measured` also has it at steps without a log, such as 0.

    Raises:
        UserError: If there is no such sweep, if no condition or several match, or if the
            condition's file is absent, damaged, of a newer format or unreadable just now.
        PermissionError: If you may not read that file.
    """
    root = Path(root)
    entry = manifest.read(root, sweep).find(
        p, fraction, operation, weight_decay, variant, scan, start
    )
    return logs.read_everything(root, Chosen(sweep, entry))


def run_chain(
    frame: pd.DataFrame,
    *,
    size: str = "size",
    control: str = "control",
    seed: str = "seed",
    value: str = "value",
    dimension: float | None = None,
    rules: Rules | None = None,
    start: str | None = None,
    time: str | None = None,
    mark: float = MARK,
) -> Verdict:
    """Judge whether one grid shows a phase transition, by the paper's rules and by the audit.

    The threshold is measured too, for a seed table, for values that are all 0 or 1 or are
    accuracies, and for any values with a `start` or a `time`.

    An empty or infinite time means "not by the end". If at least half of a cell's times are so, a
    table of samples is judged by whether each time is finite. Otherwise each counts as the longest
    finite time of its size. The flag `censored_times` says which was done.

    The paper's rules need 3 sizes, each with 3 controls of at least 4 samples. The audit needs 4
    sizes, and 8 independent samples to a cell. With less, that rule set's verdict is
    "inconclusive", and its `reason` says what is lacking.

    Args:
        frame: A table with a row for each sample. Named levels of its index count as columns. It
            may be one grid's rows of a seed table, such as `load_tables(sweep).seeds`. There the
            size, control and value default to `p`, `fraction` and `htc`, and may name other
            columns, including ones that you have added.
        size: The name of the column that holds the system's size.
        control: The name of the column that holds the control, such as a temperature.
        seed: The name of the column that tells a cell's samples apart.
        value: The name of the column to judge, such as an order parameter.
        dimension: The power d, from 0 to 10, in the susceptibility χ = size^d × variance. Give it
            if the value is an average over the system, as a magnetisation is. With None, χ is the
            paper's seeds × variance.
        rules: The limits and levels that the tests use. With None, they are those of `Rules()`.
        start: For samples from two starts, the name of the column that says "ordered" or
            "disordered" (or "cold" or "hot"). A seed table's starts need not be named.
        time: The name of the column that holds the step or any other time. The rows are then the
            histories of runs, as are those of `load_curves`. With None, a column such as `step` or
            `epoch` serves, if a run has several rows.
        mark: The accuracy that a table's run must pass to generalise.

    Returns:
        The `Verdict`, with the conclusions in `paper`, `audit`, `threshold` and `hysteresis`, and
        with the grid's `curves` and `figures`.

    Raises:
        UserError: If a column is missing or holds unusable values, if two rows give different
            values for one sample, if a seed table does not hold exactly one grid, or if `dimension`
            is outside its limits.
    """
    columns = Columns(size, control, seed, value)
    grid = _only_grid(_flattened(frame), columns, Reading(start, time, mark=mark))
    return hand_over(analysis.analyse(grid, rules or Rules(), dimension))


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
    """Fit a critical point and exponents by data collapse, as `python -m fss.collapse` does.

    The form is mean = size^(−β/ν) · F((control − critical) · size^(1/ν)), with corrections to
    scaling. The fit assumes a continuous transition. Use `run_chain` to test for one.

    Args:
        frame: A table of samples or one grid's rows of a seed table, as for `run_chain`, though the
            seed column is optional. Or a table with a row for each size and control, with the
            column `mean` and optionally its standard error `err`. Named levels of the index count
            as columns, so a Series indexed by size and control will do.
        size: The name of the column that holds the system's size.
        control: The name of the column that holds the control.
        seed: The name of the column that tells a cell's samples apart.
        value: The name of the column of samples, or of the means if that is not `mean`.
        sizes: The sizes to fit. With None, the search may drop the smallest of the table's.
        window: The lowest and the highest scaled control, (control − critical) · size^(1/ν), to
            fit. With None, the search chooses them.
        critical: A value at which to hold the critical control, or None to fit it.
        inv_nu: A value at which to hold 1/ν, or None to fit it.
        beta_over_nu: A value at which to hold β/ν, or None to fit it.

    Returns:
        The `Collapse`. A poor fit is returned too, so check its `reliable` before you use it.

    Raises:
        UserError: If a column is missing or holds unusable values, if a seed table does not hold
            exactly one grid, if one of `sizes` is not in the table, if `window` does not rise, or
            if there are too few or too many points to fit. At least two sizes are needed.
    """
    columns = Columns(size, control, seed, value)
    table = _flattened(frame if isinstance(frame, pd.DataFrame) else frame.to_frame(value))
    if loading.holds_means(table, columns):
        loaded = loading.of_table_of_means(table, columns, sizes)
    else:
        grid = _only_grid(table, columns, Reading(), may_lack_seeds=True)
        loaded = loading.of_samples(grid, sizes)
    return result.fit(loaded, (critical, inv_nu, beta_over_nu), window, all_sizes=sizes is not None)


def _flattened(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index's named levels as columns, and its rows renumbered."""
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return (frame.reset_index(levels) if levels else frame).reset_index(drop=True)


def _only_grid(
    frame: pd.DataFrame, columns: Columns, reading: Reading, may_lack_seeds: bool = False
) -> Grid:
    """Return the table's one grid. Raises UserError if a seed table holds several, or none."""
    grids = table_grids.from_frame(frame, columns, reading, may_lack_seeds)
    if len(grids) != 1:
        titles = ", ".join(repr(grid.title) for grid in grids[:8])
        raise UserError(f"these rows hold {len(grids)} grids, not one; select one of {titles}")
    return grids[0]
