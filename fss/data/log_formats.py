"""The formats in which people keep their runs. Each is read as blocks of one tidy table."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from fss.data import table_reader
from fss.data.table_reader import Wanted
from observables.support.errors import UserError

Format = Literal["text", "JSON lines", "TensorBoard"]

_BY_SUFFIX: dict[str, Format] = {
    ".csv": "text",
    ".tsv": "text",
    ".jsonl": "JSON lines",
    ".ndjson": "JSON lines",
}
_OF_RUN = " - "
"""In a chart from Weights & Biases, a column's name is a run's, then this, then a metric's."""
_CHART_EXTRAS = ("__MIN", "__MAX", f"{_OF_RUN}_step")


class Block(NamedTuple):
    """Some rows of one file."""

    rows: pd.DataFrame
    """Their columns have the file's own names, and their index says where they stand in it."""
    run: str | None = None
    """The name of their run, if the file is a chart that holds several."""


def format_of(path: Path) -> Format | None:
    """Tell a file's format by its name. One that has no usual name is read as text."""
    if ".tfevents" in path.name:
        return "TensorBoard"
    return _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def read(path: Path, wanted: Wanted) -> Iterator[Block]:
    kind = format_of(path)
    if kind == "TensorBoard":
        yield from _of_events(path)
    elif kind == "JSON lines" or path.suffix.lower() == ".json":
        yield from _of_json_lines(path)
    else:
        for rows in table_reader.read(path, wanted):
            is_chart = len(rows.columns) > 1 and all(_OF_RUN in name for name in rows.columns[1:])
            yield from _of_chart(rows) if is_chart else [Block(rows)]


def _of_events(path: Path) -> Iterator[Block]:
    try:
        from fss.data import event_reader
    except ModuleNotFoundError as error:
        raise UserError(f"to read {path}, run `pip install tensorboard`") from error
    rows = event_reader.read(path)
    if len(rows):
        yield Block(rows)


def _of_json_lines(path: Path) -> Iterator[Block]:
    """Read an object from each line. A nested one gives columns such as `metrics.loss`."""
    for block in table_reader.read_lines(path):
        lines = {number: line for number, line in block.items() if line.strip()}
        if len(lines) > 1 and not lines[max(lines)].rstrip().endswith("}"):
            lines.popitem()  # A run that was killed may have written half a line.
        if not lines:
            continue
        try:
            records = json.loads(f"[{','.join(lines.values())}]")
            rows = pd.DataFrame([dict(record) for record in records], list(lines))
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{path} does not have one JSON object on each line") from error
        for name in rows.columns[rows.dtypes == np.dtype(object)]:
            nested = [entry if isinstance(entry, dict) else {} for entry in rows[name]]
            if any(nested):
                flat = pd.json_normalize(nested).add_prefix(f"{name}.").set_axis(rows.index)
                rows = pd.concat([rows.drop(columns=name), flat], axis=1)
        yield Block(rows)


def _of_chart(chart: pd.DataFrame) -> Iterator[Block]:
    """Split a chart from Weights & Biases, whose first column is the time, into its runs."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(chart.columns[1:], 1):
        if not name.endswith(_CHART_EXTRAS):
            places.setdefault(name.rpartition(_OF_RUN)[0], [0]).append(place)
    entries = chart.to_numpy(object)
    for run, of_run in places.items():
        metrics = [name.rpartition(_OF_RUN)[2] for name in chart.columns[of_run]]
        if len(set(metrics)) < len(metrics):
            raise UserError(f"the chart has two runs named {run}; rename one, and export it again")
        yield Block(pd.DataFrame(entries[:, of_run], chart.index, metrics, dtype=object), run)
