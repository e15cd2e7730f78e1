"""Reading and writing HDF5 with checksums.

Reading tells a damaged file from one that the file system cannot deliver just now.
"""

import errno
import io
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from observables.store import atomic
from observables.support import memory
from observables.support.errors import UserError

T = TypeVar("T")

_FAILURES = (OSError, KeyError, TypeError, ValueError, RuntimeError, OverflowError, MemoryError)
_RETRAIN = "restore it, or move it away and run `python -m hpc.resume --retrain`"


class DamagedFileError(UserError):
    """A condition's file cannot be used. It is never overwritten or deleted."""


class UnreadableFileError(UserError):
    """The file system or the memory failed to deliver a file, which may well be sound."""


def write(path: Path, fill: Callable[[h5py.File], None], check: Callable[[], None]) -> None:
    """Replace a file, as `atomic.replace` does, by a new one whose contents `fill` supplies."""
    # Built in memory because h5py crashes the process when the disk fills under it.
    image = io.BytesIO()
    # From this version on, HDF5 checksums its own structures.
    with h5py.File(image, "w", libver=("v108", "v108")) as file:
        fill(file)
    atomic.replace(path, image.getbuffer(), check)


def read(path: Path, reader: Callable[[h5py.File], T], cure: str = _RETRAIN) -> T:
    """Open a file, and return what `reader` makes of it. `reader` may be called twice.

    Raises `DamagedFileError` or `UnreadableFileError`, or lets `FileNotFoundError` and
    `PermissionError` pass.
    """
    try:
        with h5py.File(path, "r", locking=False) as file:
            return reader(file)
    except (DamagedFileError, FileNotFoundError, PermissionError):
        raise
    except _FAILURES:
        pass
    # HDF5 reports both kinds of trouble alike. From a copy in memory, only damage can fail,
    # or the memory itself.
    content = None
    try:
        content = path.read_bytes()
        with h5py.File(io.BytesIO(content), "r") as file:
            return reader(file)
    except DamagedFileError:
        raise
    except _FAILURES as error:
        if memory.has_run_out(error):
            raise UnreadableFileError(
                f"{path} could not be read because memory ran out, and may well be sound; try "
                "again with more memory"
            ) from error
        if content is None or getattr(error, "errno", None) == errno.ESTALE:
            raise UnreadableFileError(
                f"{path} could not be read just now ({error}). That is the file system's trouble, "
                "not the file's; try again"
            ) from error
        raise DamagedFileError(
            f"{path} is damaged or not a grokfss file ({error}); {cure}"
        ) from error


def checksum(*arrays: np.ndarray) -> int:
    """Return the arrays' CRC-32. HDF5's Fletcher sum would pass a block that is all zeros."""
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def put(group: h5py.Group, name: str, array: np.ndarray) -> None:
    """Store an array together with its checksum."""
    group.create_dataset(name, data=array).attrs["crc32"] = checksum(array)


def get(dataset: h5py.Dataset) -> np.ndarray:
    """Read an array, and raise `ValueError` if it does not match its checksum."""
    array = dataset[()]
    verify(dataset, "crc32", array)
    return array


def verify(dataset: h5py.Dataset, attribute: str, *arrays: np.ndarray) -> None:
    """Raise `ValueError` unless the arrays match the checksum in `attribute`. Format 1 has none."""
    if attribute in dataset.attrs and dataset.attrs[attribute] != checksum(*arrays):
        raise ValueError(f"{dataset.name.lstrip('/')} does not match its checksum")


def put_json(group: h5py.Group, name: str, value: Any) -> None:
    put_text(group, name, json.dumps(value))


def put_text(group: h5py.Group, name: str, text: str) -> None:
    # Text of fixed length lies among the checksummed structures; other text does not.
    group.attrs[name] = np.bytes_(text)
