"""The observables that `hpc.measure` adds to a sweep after training, as columns of its tables."""

import json
from pathlib import Path

from observables.files import atomic, layout, records

Columns = dict[str, dict[str, list[float]]]
"""A value for each seed, by the column's name and then by the condition's key."""


def read(root: Path, sweep: str) -> Columns:
    try:
        return records.read(
            layout.measured(root, sweep), dict, "delete it, and run hpc.measure again"
        )
    except FileNotFoundError:
        return {}


def add(root: Path, sweep: str, columns: Columns) -> None:
    """Store these columns.

    Each replaces any earlier one of its name, so that two functions never share a column.
    """
    atomic.replace(layout.measured(root, sweep), json.dumps(read(root, sweep) | columns))
