"""The columns that were worked out after training, in a sweep's folder."""

import json
from pathlib import Path

from observables.files import atomic, layout, records

Columns = dict[str, dict[str, list[float]]]
"""By name and by a condition's key, a value for each seed."""


def read(root: Path, sweep: str) -> Columns:
    try:
        return records.read(
            layout.measured(root, sweep), dict, "delete it, and run hpc.measure again"
        )
    except FileNotFoundError:
        return {}


def add(root: Path, sweep: str, columns: Columns) -> None:
    """Each replaces any earlier one of its name, so that two functions never share a column."""
    atomic.replace(layout.measured(root, sweep), json.dumps(read(root, sweep) | columns))
