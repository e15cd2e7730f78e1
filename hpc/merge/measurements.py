"""Merging what `hpc.measure` worked out. No value here is ever replaced."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hpc.merge.source import Source
from hpc.merge.tally import Tally
from observables.column_names import is_reserved
from observables.store import measured, measurement_files
from observables.store.manifest import Manifest
from observables.store.measured import Column
from observables.support.errors import UserError
from observables.trajectory import Measurements


def merge(source: Source, sweep: Manifest, root: Path, name: str, tally: Tally) -> None:
    """Add the source's columns, curves and arrays to the root's sweep of this `name`."""
    _merge_columns(source, sweep, root, name, tally)
    for observable in measurement_files.names(source.root, sweep.name):
        label = f"{name}'s column {observable}"
        if label in tally.problems:
            continue
        try:
            theirs = measurement_files.read_all(source.root, sweep.name, observable)
            offered = {key: rows for key, rows in theirs.items() if key not in tally.problems}
            if conflict := _merge_files(offered, root, name, observable):
                tally.conflict(label, conflict)
        except UserError as error:
            tally.error(label, error)


def _merge_files(offered: dict[str, Measurements], root: Path, sweep: str, name: str) -> str:
    """Add the offered seeds and steps that have no value here, or else return the conflict."""
    if is_reserved(name.lower()):
        raise UserError("that name is taken")
    ours = measurement_files.read_all(root, sweep, name)
    if not all(_rows_agree(ours[key], offered[key]) for key in ours.keys() & offered.keys()):
        return "its values differ; those here are kept"
    new = {
        key: rows
        for key, rows in offered.items()
        if key not in ours or set(rows.places).difference(ours[key].places)
    }
    codes = {rows.code for rows in (*ours.values(), *new.values())}
    if column := measured.read(root, sweep).get(name):
        codes.add(column.code)
    if new and len(codes) > 1:
        return "other code measured it there; the values here are kept"
    for key, rows in new.items():
        whole = measurement_files.joined(name, rows, ours.get(key))
        measurement_files.write(root, sweep, name, key, whole)
    return ""


def _rows_agree(first: Measurements, second: Measurements) -> bool:
    """Whether the seeds and steps that both have got the same values."""
    shared = set(first.places).intersection(second.places)
    in_first = [place in shared for place in first.places]
    in_second = [place in shared for place in second.places]
    return np.array_equal(first.values[in_first], second.values[in_second], equal_nan=True)


def _merge_columns(source: Source, sweep: Manifest, root: Path, name: str, tally: Tally) -> None:
    """Add the final values that were worked out there, for seeds that have none here."""
    ours = measured.read(root, name)
    try:
        columns = measured.read(source.root, sweep.name)
    except UserError as error:
        tally.error(f"what was measured in {sweep.name}", error)
        return
    for column, theirs in columns.items():
        known = ours.get(column, Column(theirs.code, {}))
        offered = {
            key: values for key, values in theirs.values.items() if key not in tally.problems
        }
        shared = offered.keys() & known.values.keys()
        new = {key: offered[key] for key in known.lacks(theirs) if key in offered}
        label = f"{name}'s column {column}"
        if is_reserved(column):
            tally.error(label, "that name is taken")
        elif not all(_agree(offered[key], known.values[key]) for key in shared):
            tally.conflict(label, "its values differ; those here are kept")
        elif new and known.code != theirs.code:
            tally.conflict(label, "other code measured it there; the values here are kept")
        elif new:
            measured.add(root, name, {column: Column(theirs.code, new)})


def _agree(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether the seeds that both have got the same values. As JSON, NaN equals itself."""
    count = min(len(first), len(second))
    return json.dumps(first[:count]) == json.dumps(second[:count])
