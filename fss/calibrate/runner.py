"""Running one kind of calibration: many replicates of each system, averaged into a table.

A replicate is one independent simulation of a whole study.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fss.report.formats import Table
from fss.verdict.rules import Rules
from observables.support import amounts, cores

Row = dict[str, str | float | None]
"""What one replicate found. Texts say what the row is about, and None is "does not apply"."""


@dataclass(frozen=True)
class Calibration:
    """One kind of calibration."""

    name: str
    """The name of its table's files."""
    title: str
    judge: Callable[[Any, int, np.random.Generator, Rules], list[Row]]
    """It simulates and judges one replicate, given a system and the samples in each cell."""
    systems: Sequence[Any]
    """Each has a `name`, and `seeds` if it has its own number of samples."""
    held_out: Sequence[Any]
    """Systems that played no part in the design. One that leads to a change moves to `systems`."""
    headings: dict[str, str]
    """The table's heading for each key of a row. One that starts with "Mean" is no share."""


def rates(
    calibration: Calibration,
    systems: Sequence[Any],
    counts: Sequence[int],
    replicates: int,
    seed: int,
    rules: Rules,
) -> pd.DataFrame:
    """Return the means over replicates, with a row for each system, count and label."""
    rows = []
    for system in systems:
        counts_of_system = [system.seeds] if system.seeds else counts
        for count in counts_of_system:
            first, *others = [
                (calibration.judge, system, count, seed, number, rules)
                for number in range(replicates)
            ]
            # The first runs here, so that the workers inherit whatever it has cached.
            by_replicate = [_replicate(*first), *cores.map_over(_replicate, others)]
            for found in by_replicate:
                rows += [{"system": system.name, "samples": count} | row for row in found]
    labels = [key for key, value in rows[0].items() if isinstance(value, str) or key == "samples"]
    table = pd.DataFrame(rows).set_index(labels).astype(float)
    return table.groupby(labels, sort=False).mean().reset_index()


def as_table(calibration: Calibration, means: pd.DataFrame) -> Table:
    headings = {"system": "System", "samples": "Samples"} | calibration.headings

    def text(key: str, value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        if np.isnan(value):
            return ""
        return f"{value:.3g}" if headings[key].startswith("Mean") else f"{value:.0%}"

    rows = [[text(key, row.get(key, "")) for key in headings] for row in means.to_dict("records")]
    return Table(calibration.name, list(headings.values()), rows)


def as_page(title: str, table: Table, command_line: str, replicates: int) -> str:
    """Return a Markdown page with the table, and with the command that made it."""
    source = (
        f"`{command_line}` made this table from synthetic data, with "
        f"{amounts.counted(replicates, 'replicate')} of each system."
    )
    return f"# {title}\n\n{source}\n\n{table.markdown()}\n"


def _replicate(
    judge: Callable[..., list[Row]], system: Any, count: int, seed: int, number: int, rules: Rules
) -> list[Row]:
    # Seeded by the system's name, so that its replicates do not depend on which others are run.
    random = np.random.default_rng([zlib.crc32(system.name.encode()), seed, count, number])
    return judge(system, count, random, rules)
