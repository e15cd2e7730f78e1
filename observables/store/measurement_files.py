"""The files in which `hpc.measure` keeps one function's values for one condition.

They lie in the sweep's folder, so they outlive the weights, and no training task writes them.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import h5py

from observables.store import fresh, hdf5, layout
from observables.support.errors import UserError
from observables.trajectory import Measurements, check_shape, join_measurements

FORMAT = 1
_ARRAYS = ("seed", "step", "state", "values")
_CURE = "delete it, and run hpc.measure again"


def names(root: Path, sweep: str) -> list[str]:
    """Name the functions that have been measured in a sweep."""
    return sorted(filter(str.isidentifier, fresh.names(layout.measured_observables(root, sweep))))


def keys(root: Path, sweep: str, name: str) -> list[str]:
    """List the conditions in which a function has been measured."""
    folder = layout.measured_observables(root, sweep) / name
    return [path.stem for path in fresh.find(folder, "[!.]*.h5")]


def read(root: Path, sweep: str, name: str, key: str) -> Measurements | None:
    """Load a function's values, if it has any. Raises `UserError` if their file is damaged."""
    path = layout.measurements(root, sweep, name, key)

    def build(file: h5py.File) -> Measurements:
        if (version := file.attrs["format"]) > FORMAT:
            raise hdf5.DamagedFileError(f"{path} has format {version}; upgrade grokfss to read it")
        arrays = {array: hdf5.get(file[array]) for array in _ARRAYS}
        return Measurements(file.attrs["code"].decode(), **arrays)

    return hdf5.read(path, build, _CURE) if fresh.exists(path) else None


def read_all(root: Path, sweep: str, name: str) -> dict[str, Measurements]:
    """Load a function's values in every condition, by key."""
    by_key = {key: read(root, sweep, name, key) for key in keys(root, sweep, name)}
    return {key: measurements for key, measurements in by_key.items() if measurements}


def write(root: Path, sweep: str, name: str, key: str, measurements: Measurements) -> None:
    def fill(file: h5py.File) -> None:
        file.attrs["format"] = FORMAT
        hdf5.put_text(file, "code", measurements.code)
        for array in _ARRAYS:
            hdf5.put(file, array, getattr(measurements, array))

    hdf5.write(layout.measurements(root, sweep, name, key), fill, lambda: None)


def check_replaceable(
    name: str,
    code: str,
    stored: Mapping[str, Measurements],
    places: Mapping[str, Collection[tuple[int, int]]],
) -> None:
    """Raise `UserError` unless measuring at these seeds and steps replaces all of other code's.

    So two functions never share a name, and no value is lost.
    """
    for key, earlier in stored.items():
        if earlier.code != code and set(earlier.places).difference(places.get(key, ())):
            raise UserError(
                f"{name} was measured by other code, also at seeds or steps that would not be "
                f"measured now, as in {key}; rename the function to keep both, or add --snapshots "
                "if it had that"
            )


def joined(name: str, new: Measurements, earlier: Measurements | None) -> Measurements:
    """Return the new rows, and those of the same code that were not measured again."""
    if earlier is None or earlier.code != new.code:
        return new
    check_shape(name, new.values.shape[1:], earlier.values.shape[1:])
    return join_measurements([new, earlier])
