"""Writing logs as TensorBoard's event files. This needs the extra `tensorboard`."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from fss.data import logs
from fss.data.selection import HOW_TO_NARROW, Chosen
from observables.store import atomic
from observables.support.errors import UserError

MOST_LOGS = 1_000_000
_FILE = "events.out.tfevents.0.grokfss"
"""Every export gives a run's file this name, so a second one replaces the first."""


def write(
    root: Path, chosen: Sequence[Chosen], names: Sequence[str], seeds: int | None, folder: Path
) -> int:
    """Write a run for each seed that has logs, and return the number of runs."""
    count = sum(logs.count_rows(root, choice, names, seeds) for choice in chosen)
    if count > MOST_LOGS:
        raise UserError(
            f"{count:,} logs are over the limit of {MOST_LOGS:,} for one export; narrow them with "
            f"--seeds, {HOW_TO_NARROW}"
        )
    runs = 0
    for choice in chosen:
        rows = logs.read_rows(root, choice, names, seeds)
        for seed in np.unique(rows.seed).tolist():
            path = folder / choice.sweep / _name(choice) / f"seed={seed}" / _FILE
            of_seed = rows.seed == seed
            values = {name: column[of_seed] for name, column in rows.values.items()}
            atomic.replace(path, _events(rows.step[of_seed].tolist(), values))
            runs += 1
    return runs


def _name(choice: Chosen) -> str:
    """Name a condition's folder by its label, which TensorBoard's filter can then search."""
    return re.sub(r"[^\w.=+-]+", ",", choice.entry.label).lstrip(".,")


def _events(steps: list[int], by_name: dict[str, np.ndarray]) -> bytes:
    """Return one seed's event file. An observable is left out at steps where it has no value."""
    columns = {name: values.tolist() for name, values in by_name.items()}
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for log, step in enumerate(steps):
        values = [
            {"tag": name, "simple_value": column[log]}
            for name, column in columns.items()
            if not math.isnan(column[log])
        ]
        writer.write(Event(step=step, summary={"value": values}).SerializeToString())
    return content.getvalue()
