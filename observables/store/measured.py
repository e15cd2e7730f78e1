"""The observables that `hpc.measure` adds to a sweep after training, as columns of its tables."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from observables.store import layout, records
from observables.support.errors import UserError

FORMAT = 2


@dataclass(frozen=True)
class Column:
    """What one function gave."""

    code: str
    """The digest of the function's file. Format 1 did not record it."""
    values: dict[str, list[float]]
    """A value for each seed, by the condition's key."""

    def lacks(self, other: "Column") -> list[str]:
        """List the conditions of which the other column has more seeds."""
        return [
            key
            for key, by_seed in other.values.items()
            if len(by_seed) > len(self.values.get(key, ()))
        ]


def read(root: Path, sweep: str) -> dict[str, Column]:
    """Return a sweep's columns by name. Raises `UserError` if their file is damaged."""
    try:
        return records.read(
            layout.measured(root, sweep), _build, "delete it, and run hpc.measure again"
        )
    except FileNotFoundError:
        return {}


def add(root: Path, sweep: str, columns: dict[str, Column]) -> None:
    """Store these columns, as `joined` joins them with the earlier ones."""

    def revised() -> str:
        whole = joined(read(root, sweep), columns)
        stored = {name: dataclasses.asdict(column) for name, column in whole.items()}
        return json.dumps({"format": FORMAT, "columns": stored})

    records.update(layout.measured(root, sweep), revised)


def joined(earlier: dict[str, Column], columns: dict[str, Column]) -> dict[str, Column]:
    """Return the columns of both. A seed that is not measured again keeps its value.

    Two functions never share a column. So this raises `UserError` if other code has the name of a
    column, and cannot replace all its values.
    """
    whole = dict(earlier)
    for name, column in columns.items():
        old = whole.get(name, column)
        if old.code != column.code and (lacking := column.lacks(old)):
            raise UserError(
                f"the column {name} was measured by other code, also for seeds that cannot be "
                f"measured now, as in {lacking[0]}; rename the function to keep both"
            )
        values = dict(old.values)
        for key, new in column.values.items():
            of_further_seeds = values.get(key, [])[len(new) :]
            values[key] = new + of_further_seeds
        whole[name] = Column(column.code, values)
    return whole


def _build(document: dict[str, Any]) -> dict[str, Column]:
    version = document.get("format")
    if not isinstance(version, int):  # In format 1, every key names a column.
        columns = {name: Column("", values) for name, values in document.items()}
    elif version > FORMAT:
        raise UserError(f"it has format {version}, which needs a newer grokfss")
    else:
        columns = {name: Column(**column) for name, column in document["columns"].items()}
    for name, column in columns.items():
        lists = column.values.values()
        records.check(
            name=name.isidentifier(),
            values=all(
                isinstance(values, list) and records.are_numbers(values) for values in lists
            ),
        )
    return columns
