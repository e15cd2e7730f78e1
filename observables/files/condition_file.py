"""One HDF5 file per condition. docs/formats.md describes the layout."""

import dataclasses
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from observables.files import atomic
from observables.settings import Condition
from observables.support.errors import UserError
from observables.trajectory import SCALARS, Checkpoint, SeedState, Trajectories, share_done

FORMAT = 1

Provenance = list[dict[str, Any]]


class DamagedFileError(UserError):
    """A condition's file cannot be used. It is never overwritten or deleted."""


@dataclass(frozen=True)
class Progress:
    """How far the seeds that a sweep asks for have come."""

    done: bool
    step: int
    share: float
    seconds: float


def write(
    path: Path, trajectories: Trajectories, checkpoint: Checkpoint | None, provenance: Provenance
) -> None:
    # Built in memory because h5py crashes the process when the disk fills under it.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs["format"] = FORMAT
        file.attrs["settings"] = json.dumps(dataclasses.asdict(trajectories.condition))
        file.attrs["provenance"] = json.dumps(provenance)
        file["step"] = trajectories.steps
        file["seed"] = np.arange(len(trajectories.logs))
        file["logs"] = trajectories.logs
        file["state"] = trajectories.state
        for name, values in trajectories.values.items():
            file[name] = values
        if checkpoint is not None:
            file["checkpoint/seed"] = checkpoint.seeds
            file["checkpoint"].attrs["step"] = checkpoint.step
            for name, values in checkpoint.arrays.items():
                file[f"checkpoint/{name}"] = values
    atomic.replace(path, image.getbuffer())


def read_trajectories(path: Path | str, expected: Condition | None = None) -> Trajectories:
    """Load every seed's logs from a condition's file."""
    with _open(Path(path), expected) as (file, condition):
        values = {name: file[name][()] for name in (*SCALARS, "spectrum")}
        return Trajectories(condition, values, file["logs"][()], file["state"][()])


def read_with_spectrum_tails(
    path: Path, expected: Condition | None = None
) -> tuple[Trajectories, list[np.ndarray]]:
    """The scalar logs, and of the spectra, nine tenths of the file, only each seed's tail."""
    with _open(path, expected) as (file, condition):
        logs, spectrum, tail = file["logs"][()], file["spectrum"], condition.observables.tail_logs
        tails = [spectrum[seed, max(0, end - tail) : end] for seed, end in enumerate(logs)]
        values = {name: file[name][()] for name in SCALARS}
        return Trajectories(condition, values, logs, file["state"][()]), tails


def read_checkpoint(path: Path, expected: Condition) -> Checkpoint | None:
    with _open(path, expected) as (file, _):
        if "checkpoint" not in file:
            return None
        group = file["checkpoint"]
        names: list[str] = []
        group.visit(names.append)
        arrays = {name: group[name][()] for name in names if isinstance(group[name], h5py.Dataset)}
        return Checkpoint(int(group.attrs["step"]), arrays.pop("seed"), arrays)


def read_provenance(path: Path, expected: Condition | None = None) -> Provenance:
    """One record per attempt at training the condition, oldest first."""
    with _open(path, expected) as (file, _):
        attempts: Provenance = json.loads(file.attrs["provenance"])
    for attempt in attempts:  # Older records have only the two switches.
        torch_kernels = "compiled" if attempt["compiled"] else "eager"
        attempt.setdefault("kernels", "cpp" if attempt.get("cpp_kernels") else torch_kernels)
    return attempts


def read_progress(path: Path, expected: Condition, seeds: int) -> Progress:
    """Progress of seeds 0 to `seeds` - 1, without reading the logs."""
    if not path.exists():
        return Progress(done=False, step=0, share=0.0, seconds=0.0)
    with _open(path, expected) as (file, _):
        logs, state = file["logs"][:seeds], file["state"][:seeds]
        step = int(file["checkpoint"].attrs["step"]) if "checkpoint" in file else 0
        seconds = sum(attempt["seconds"] for attempt in json.loads(file.attrs["provenance"]))
    if done := bool((state != SeedState.UNFINISHED).sum() == seeds):
        step = expected.training.step_of(int(logs.max()))
    return Progress(done, step, share_done(expected, logs, state, seeds), seconds)


@contextmanager
def _open(path: Path, expected: Condition | None) -> Iterator[tuple[h5py.File, Condition]]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if (version := file.attrs["format"]) > FORMAT:
                raise DamagedFileError(f"{path} has format {version}; upgrade grokfss to read it")
            condition = Condition.from_dict(json.loads(file.attrs["settings"]))
            if expected not in (None, condition):
                raise DamagedFileError(
                    f"{path} holds another condition than its name says; move it away"
                )
            yield file, condition
    except (DamagedFileError, FileNotFoundError, PermissionError):
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise DamagedFileError(
            f"{path} is truncated or not a grokfss file ({error}); restore it, "
            "or move it away to train the condition again"
        ) from error
