"""Measuring a user's observables after training, from the weights that were kept."""

import math
from pathlib import Path

from hpc.sweeps.joining import one_for_each_condition
from hpc.sweeps.own_code import OwnCode
from model import loading
from model.own.observables import measure_observables
from observables.column_names import is_reserved
from observables.experiment.entry import Entry
from observables.store import condition_file, layout, manifest, measured, user_files
from observables.store.measured import Column
from observables.support.errors import UserError


def measure(root: Path, sweep_name: str, functions: list[str], trust_code: bool) -> str:
    """Store each function's value for every finished seed, and return a message for the user.

    A function can import the stored copies of the sweep's `files`, and files beside its own.
    After an error, nothing is stored.
    """
    sweep = manifest.read(root, sweep_name)
    code = OwnCode(Path())
    pointers = [code.pin(text) for text in functions]
    logged = {name.lower() for entry in sweep.entries for name in entry.condition.scalars}
    names = [pointer.name.lower() for pointer in pointers]
    for name in names:
        if is_reserved(name) or name in logged or names.count(name) > 1:
            raise UserError(f"the name {name} is taken; rename the function")
    finished = [entry for entry in sweep.entries if _is_finished(root, entry)]
    if not finished:
        raise UserError(f"no condition of {sweep.name} has a finished file")
    distinct = one_for_each_condition(finished)
    columns = {}
    for pointer in pointers:
        blank = {entry.condition.key: [math.nan] * entry.seeds for entry in distinct}
        columns[pointer.name] = Column(pointer.digest, blank)
    # This refuses a stored column that another function made, before the long work.
    measured.joined(measured.read(root, sweep.name), columns)
    for entry in distinct:
        condition = entry.condition
        loading.allow_own_class(root, condition, trust_code)
        loading.allow_listed_files(root, condition, trust_code)
        user_files.load(root, condition)
        for weights in loading.final_weights(root, entry):
            by_name = measure_observables(condition, weights, pointers, is_local=True)
            for name, values in by_name.items():
                by_seed = columns[name].values[condition.key]
                for seed, value in zip(weights.seeds, values.tolist(), strict=True):
                    by_seed[seed] = value
    measured.add(root, sweep.name, columns)
    return (
        f"{', '.join(columns)}: measured in {len(finished)} of {len(sweep.entries)} conditions. "
        f"To judge one: python -m fss.report {sweep.name} --value-column {pointers[0].name}"
    )


def _is_finished(root: Path, entry: Entry) -> bool:
    path = layout.condition(root, entry.condition)
    return condition_file.read_progress(path, entry.condition, entry.seeds).done
