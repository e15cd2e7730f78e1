"""Writing and reading the HDF5 file that holds one condition's logs and checkpoints.

Files are written in format 2, and read in format 2 or 1. docs/formats.md describes both. Every
reader raises what `hdf5.read` does, and `DamagedFileError` if the file does not hold the `expected`
condition.
"""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from observables.column_names import SCALARS
from observables.experiment.condition import Condition
from observables.store import fresh, hdf5, layout
from observables.store.hdf5 import DamagedFileError
from observables.support.errors import UserError
from observables.trajectory import Checkpoint, SeedState, Trajectories, share_done

T = TypeVar("T")

FORMAT = 2
INHERITED = "inherited_from"
"""The field that marks an attempt as a relative's. It holds that relative's key."""

Provenance = list[dict[str, Any]]
"""A record of each attempt at training, with its hardware, backend and time."""


@dataclass
class Contents:
    """Everything that a condition's file holds."""

    trajectories: Trajectories
    checkpoints: list[Checkpoint]
    """Snapshots, final weights, and the states that unfinished seeds go on from."""
    provenance: Provenance


class Listing(NamedTuple):
    """The description of a stored checkpoint, without its arrays."""

    name: str
    step: int
    seeds: list[int]
    has_optimiser: bool


@dataclass(frozen=True)
class Progress:
    """How far the seeds that a sweep asks for have come."""

    done: bool = False
    step: int = 0
    """The step of the unfinished seeds' latest checkpoint. Once all are done, the last step."""
    share: float = 0
    """The share of the training that is done."""
    seconds: float = 0


def write(path: Path, contents: Contents, check: Callable[[], None] = lambda: None) -> None:
    """Replace a condition's file. `check` is that of `atomic.replace`."""
    hdf5.write(path, lambda file: _fill(file, contents), check)


def _fill(file: h5py.File, contents: Contents) -> None:
    trajectories = contents.trajectories
    attempts = contents.provenance
    file.attrs["format"] = FORMAT
    hdf5.put_json(file, "settings", dataclasses.asdict(trajectories.condition))
    hdf5.put_json(file, "observables", list(trajectories.values))
    hdf5.put_json(file, "provenance", [attempt for attempt in attempts if INHERITED not in attempt])
    hdf5.put_json(file, "inherited", [attempt for attempt in attempts if INHERITED in attempt])
    index = {
        "step": trajectories.steps,
        "seed": np.arange(len(trajectories.logs)),
        "logs": trajectories.logs,
        "state": trajectories.state,
    }
    for name, array in (index | trajectories.values).items():
        hdf5.put(file, name, array)
    tails = _tails(trajectories.values["spectrum"], trajectories.logs, trajectories.condition)
    file["spectrum"].attrs["tails_crc32"] = hdf5.checksum(*tails)
    listings = []
    for number, checkpoint in enumerate(contents.checkpoints):
        group = f"checkpoints/{number}"
        seeds = checkpoint.seeds.tolist()
        listings.append(Listing(group, checkpoint.step, seeds, checkpoint.has_optimiser))
        for name, array in checkpoint.arrays.items():
            hdf5.put(file, f"{group}/{name}", array)
    hdf5.put_json(file, "checkpoints", [listing._asdict() for listing in listings])


def existing(root: Path, condition: Condition) -> Path:
    """Return the path of the condition's file, or raise `UserError` if there is none."""
    if not fresh.exists(path := layout.condition(root, condition)):
        raise UserError(
            f"{condition.label} has no file in {root}: it has saved nothing yet, or the file was "
            "deleted. Tables outlive a file, but single logs and weights do not"
        )
    return path


def read(path: Path, expected: Condition) -> Contents:
    def everything(file: h5py.File, condition: Condition) -> Contents:
        checkpoints = [_checkpoint(file, listing) for listing in _listings(file)]
        return Contents(_trajectories(file, condition), checkpoints, _provenance(file))

    return _read(path, expected, everything)


def read_condition(path: Path) -> Condition:
    return _read(path, None, lambda file, condition: condition)


def read_trajectories(path: Path | str, expected: Condition | None = None) -> Trajectories:
    """Load every seed's logs from a condition's file.

    Args:
        path: The file, which lies in the folder `conditions` of a root.
        expected: The condition that the file must hold. With None, any will do.

    Returns:
        The logs of all the seeds in the file, finished or not, with their spectra.

    Raises:
        UserError: If the file is damaged, has a newer format, holds another condition than
            `expected`, or cannot be read just now.
        FileNotFoundError: If there is no such file.
        PermissionError: If you may not read it.
    """
    return _read(Path(path), expected, _trajectories)


def read_scalars(path: Path, expected: Condition) -> Trajectories:
    """Load the logs without the spectra and other arrays, which make up most of them."""
    return _read(path, expected, partial(_trajectories, with_arrays=False))


def read_array_names(path: Path, expected: Condition) -> list[str]:
    """Name the observables that have an array for each seed and log."""

    def arrays(file: h5py.File, _: Condition) -> list[str]:
        return [name for name in _observables(file) if file[name].ndim > 2]

    return _read(path, expected, arrays)


def read_log_counts(path: Path, expected: Condition) -> np.ndarray:
    """Load how many logs each seed has."""
    return _read(path, expected, lambda file, _: hdf5.get(file["logs"]))


def read_spectrum_tails(path: Path, expected: Condition) -> list[np.ndarray]:
    """Load the spectra of the logs that give each seed's final values."""

    def tails(file: h5py.File, condition: Condition) -> list[np.ndarray]:
        spectra = _tails(file["spectrum"], hdf5.get(file["logs"]), condition)
        hdf5.verify(file["spectrum"], "tails_crc32", *spectra)
        return spectra

    return _read(path, expected, tails)


def read_listings(path: Path, expected: Condition) -> list[Listing]:
    return _read(path, expected, lambda file, _: _listings(file))


def read_checkpoints(
    path: Path, expected: Condition, wanted: Callable[[Listing], bool]
) -> list[Checkpoint]:
    """Load only the checkpoints whose listings `wanted` accepts."""

    def chosen(file: h5py.File, _: Condition) -> list[Checkpoint]:
        return [_checkpoint(file, listing) for listing in filter(wanted, _listings(file))]

    return _read(path, expected, chosen)


def read_provenance(path: Path, expected: Condition | None = None) -> Provenance:
    """Load the record of each attempt at training the condition, oldest first."""
    return _read(path, expected, lambda file, _: _provenance(file))


def read_progress(path: Path, expected: Condition, seeds: int) -> Progress:
    """Return the progress of seeds 0 to `seeds` - 1, without reading logs or weights."""

    def progress(file: h5py.File, _: Condition) -> Progress:
        logs = hdf5.get(file["logs"])[:seeds]
        state = hdf5.get(file["state"])[:seeds]
        unfinished = set(np.flatnonzero(state == SeedState.UNFINISHED).tolist())
        done = len(state) == seeds and not unfinished
        if done:
            step = expected.training.step_of(int(logs.max()))
        else:
            steps = [listing.step for listing in _listings(file) if unfinished & set(listing.seeds)]
            step = max(steps, default=0)
        seconds = sum(attempt["seconds"] for attempt in _provenance(file))
        return Progress(done, step, share_done(expected, logs, state, seeds), seconds)

    return _read(path, expected, progress) if fresh.exists(path) else Progress()


def with_kernels(attempt: dict[str, Any]) -> dict[str, Any]:
    """Return an attempt's record with its backend under `kernels`.

    Some stored records have only the two switches `compiled` and `cpp_kernels`.
    """
    if "kernels" in attempt:
        return attempt
    torch_backend = "compiled" if attempt["compiled"] else "eager"
    return {"kernels": "cpp" if attempt.get("cpp_kernels") else torch_backend} | attempt


def _read(path: Path, expected: Condition | None, reader: Callable[[h5py.File, Condition], T]) -> T:
    def checked(file: h5py.File) -> T:
        if (version := file.attrs["format"]) > FORMAT:
            raise DamagedFileError(f"{path} has format {version}; upgrade grokfss to read it")
        condition = Condition.from_dict(json.loads(file.attrs["settings"]))
        if expected not in (None, condition):
            raise DamagedFileError(
                f"{path} holds another condition than its name says; move it away"
            )
        return reader(file, condition)

    return hdf5.read(path, checked)


def _observables(file: h5py.File) -> list[str]:
    if file.attrs["format"] == 1:
        return [*SCALARS, "spectrum"]
    return list(json.loads(file.attrs["observables"]))


def _trajectories(file: h5py.File, condition: Condition, with_arrays: bool = True) -> Trajectories:
    names = [name for name in _observables(file) if with_arrays or file[name].ndim == 2]
    values = {name: hdf5.get(file[name]) for name in names}
    return Trajectories(condition, values, hdf5.get(file["logs"]), hdf5.get(file["state"]))


def _tails(spectrum: Any, logs: np.ndarray, condition: Condition) -> list[np.ndarray]:
    """Cut each seed's last spectra from an array, or from a dataset without reading the rest."""
    starts = [end - condition.rules.tail_length(end) for end in logs]
    return [spectrum[seed, starts[seed] : end] for seed, end in enumerate(logs)]


def _provenance(file: h5py.File) -> Provenance:
    inherited = json.loads(file.attrs.get("inherited", "[]"))
    return list(map(with_kernels, inherited + json.loads(file.attrs["provenance"])))


def _listings(file: h5py.File) -> list[Listing]:
    if file.attrs["format"] > 1:
        return [Listing(**fields) for fields in json.loads(file.attrs["checkpoints"])]
    if "checkpoint" not in file:
        return []
    group = file["checkpoint"]
    return [Listing("checkpoint", int(group.attrs["step"]), group["seed"][()].tolist(), True)]


def _checkpoint(file: h5py.File, listing: Listing) -> Checkpoint:
    group = file[listing.name]
    names: list[str] = []
    group.visit(names.append)
    datasets = [name for name in names if isinstance(group[name], h5py.Dataset)]
    arrays = {name: hdf5.get(group[name]) for name in datasets}
    arrays.pop("seed", None)  # Format 1 keeps the seeds here.
    return Checkpoint(listing.step, np.array(listing.seeds), arrays)
