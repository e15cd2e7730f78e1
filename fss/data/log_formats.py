"""The formats in which people keep their runs. Each is read as blocks of one tidy table."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from fss.data import table_reader
from fss.data.column_roles import CLOCKS
from fss.data.columns import plain
from fss.data.table_reader import Wanted
from observables.support.errors import UserError

Format = Literal["text", "JSON lines", "JSON", "TensorBoard"]

_BY_SUFFIX: dict[str, Format] = {
    ".csv": "text",
    ".tsv": "text",
    ".jsonl": "JSON lines",
    ".ndjson": "JSON lines",
    ".json": "JSON",
}
_OF_RUN = " - "
"""In a chart from Weights & Biases, a column's name is a run's, then this, then a metric's."""
_CHART_EXTRAS = ("__MIN", "__MAX", f"{_OF_RUN}_step")
_MOST_DOCUMENT_BYTES = 100_000_000
"""A document is parsed whole, into about ten times its size. A larger file must be in lines."""
_CUT_SHARE = 0.1
"""A run leaves half a line each time that it is killed. More than this share is another fault."""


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
    elif kind == "JSON lines":
        yield from map(Block, _of_json_lines(path))
    elif kind == "JSON":
        yield from map(Block, _of_json_document(path, wanted.plain_names - {*CLOCKS}))
    else:
        for rows in table_reader.read(path, wanted):
            is_chart = len(rows.columns) > 1 and all(_OF_RUN in name for name in rows.columns[1:])
            yield from _of_chart(rows) if is_chart else [Block(rows)]


def _of_events(path: Path) -> Iterator[Block]:
    try:
        from fss.data import event_reader
    except ModuleNotFoundError as error:
        raise UserError(f"to read {path}, run `pip install tensorboard`") from error
    yield Block(event_reader.read(path))


def _of_json_lines(path: Path) -> Iterator[pd.DataFrame]:
    """Read an object from each line. A nested one gives columns such as `metrics.loss`."""
    for block in table_reader.read_lines(path):
        lines = {number: line for number, line in block.items() if line.strip()}
        try:
            records = _records(lines)
            rows = pd.DataFrame([dict(record) for record in records.values()], list(records))
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"{path} does not have one JSON object on each line") from error
        yield _flattened(rows)


def _of_json_document(path: Path, settings: Collection[str]) -> Iterator[pd.DataFrame]:
    """Read each table that a document holds, or its one row, or else the file's lines.

    `settings` are the `plain` names of the entries outside a table that become its columns too.
    """
    document = None
    if path.stat().st_size <= _MOST_DOCUMENT_BYTES:
        with suppress(ValueError, RecursionError):
            document = json.loads("".join(table_reader.read_text(path)))
    if not isinstance(document, dict | list):
        yield from _of_json_lines(path)
        return
    entries = dict(_leaves(document))
    lists = {name: entry for name, entry in entries.items() if isinstance(entry, list)}
    if not lists:
        yield pd.DataFrame([entries], [1])
    constants = {name: entries[name] for name in entries.keys() - lists if plain(name) in settings}
    for rows in _tables(lists):
        rows.index += 1
        yield rows.assign(**{name: constants[name] for name in sorted(constants.keys() - {*rows})})


def _leaves(entry: Any, *keys: str) -> Iterator[tuple[str, Any]]:
    """Yield whatever is no object, under a name such as `config.seed`."""
    if not isinstance(entry, dict):
        yield ".".join(keys), entry
        return
    for key, inner in entry.items():
        yield from _leaves(inner, *keys, key)


def _tables(lists: dict[str, list[Any]]) -> Iterator[pd.DataFrame]:
    """A list of objects is a table, and so are the lists of numbers that have one length."""
    by_length: dict[tuple[str, int], dict[str, list[Any]]] = {}
    for name, entries in lists.items():
        if all(isinstance(entry, dict) for entry in entries):
            yield _flattened(pd.DataFrame(entries))
        elif not any(isinstance(entry, dict | list) for entry in entries):
            parent, _, own_name = name.rpartition(".")
            by_length.setdefault((parent, len(entries)), {})[own_name] = entries
    yield from map(pd.DataFrame, by_length.values())


def _records(lines: dict[int, str]) -> dict[int, Any]:
    """Parse the lines, but for a few that were cut short. All at once is the quicker way."""
    with suppress(ValueError):
        return dict(zip(lines, json.loads(f"[{','.join(lines.values())}]"), strict=True))
    records = {}
    spare = 1 + _CUT_SHARE * len(lines)
    for number, line in lines.items():
        try:
            records[number] = json.loads(line)
        except ValueError:
            spare -= 1
            if spare < 0 or not line.lstrip().startswith("{"):
                raise
    return records


def _flattened(rows: pd.DataFrame) -> pd.DataFrame:
    for name in rows.columns[rows.dtypes == np.dtype(object)]:
        nested = [entry if isinstance(entry, dict) else {} for entry in rows[name]]
        if any(nested):
            flat = pd.json_normalize(nested).add_prefix(f"{name}.").set_axis(rows.index)
            rows = pd.concat([rows.drop(columns=name), flat], axis=1)
    return rows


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
