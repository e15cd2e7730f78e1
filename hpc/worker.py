"""One attempt at a task: load its condition's file, train, and save, locally or on Slurm."""

import dataclasses
import os
import platform
import sys
import time
import traceback
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from hpc import claims, code
from hpc.launch import Attempt, Launch, Options
from observables import atomic, condition_file
from observables.errors import UserError
from observables.manifest import Entry
from observables.trajectory import SeedState, Trajectories, share_done

if TYPE_CHECKING:
    import torch

    from model.kernels import Kernels

# BLAS reads these when it loads, so whoever starts a worker puts them in its environment.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Supervisor(Protocol):
    def should_stop(self) -> bool: ...

    def progress(self, share: float) -> None:
        """Called when training begins, and after every log."""

    def warn(self, message: str) -> None: ...


class _SupersededError(Exception):
    pass


def attempt(launch: Launch, index: int, supervisor: Supervisor) -> Attempt:
    """Train until done or told to stop. The outcome is recorded and returned, never raised."""
    earlier = launch.attempt(index)
    outcome = Attempt(platform.node(), "running", stalls=earlier.stalls if earlier else 0)
    launch.record(index, outcome)
    try:
        entry, options = launch.task(index)
        log(f"{entry.label}, {entry.seeds} seeds, on {outcome.host} (process {os.getpid()})")
        claim = claims.latest(launch.root, [entry.condition.key])[entry.condition.key]
        if claim.holder() != (launch.folder, index):
            raise _SupersededError
        done, gained = _train(entry, options, claim, supervisor)
        stalls = 0 if done or gained else outcome.stalls + 1
        outcome = dataclasses.replace(
            outcome, state="done" if done else "interrupted", stalls=stalls
        )
    except _SupersededError:
        outcome = Attempt(outcome.host, "done", "another task has taken this condition over")
    except (UserError, OSError) as error:
        outcome = Attempt(outcome.host, "failed", str(error))
    except Exception as error:
        traceback.print_exc()
        outcome = Attempt(outcome.host, "failed", f"{type(error).__name__}: {error}")
    launch.record(index, outcome)
    log(f"{outcome.state}: {outcome.reason}" if outcome.reason else outcome.state)
    return outcome


def log(message: str) -> None:
    print(f"[{datetime.now():%Y-%m-%d %H:%M:%S}] {message}", file=sys.stderr, flush=True)


def _train(
    entry: Entry, options: Options, claim: claims.Claim, supervisor: Supervisor
) -> tuple[bool, bool]:
    """Returns whether the condition is done, and whether anything was gained."""
    condition = entry.condition
    path = condition_file.path_of(claim.root, condition)
    atomic.remove_leftovers(path)
    if condition_file.read_progress(path, condition, entry.seeds).done:
        return True, False
    trajectories, checkpoint, history = Trajectories.empty(condition, entry.seeds), None, []
    if path.exists():
        trajectories = condition_file.read_trajectories(path, condition).grown(entry.seeds)
        checkpoint = condition_file.read_checkpoint(path, condition)
        history = condition_file.read_provenance(path, condition)

    # Imported late: a task must be able to take a signal before torch has loaded.
    from model.trainer import Trainer

    kernels, device, provenance = _start_up(entry, options, supervisor)
    overlap = device.type == "cuda"
    trainer = Trainer(trajectories, checkpoint, kernels, device, overlap)
    provenance["first_step"] = trainer.step
    began = saved = time.monotonic()

    def save_is_due() -> bool:
        return time.monotonic() - saved > options.checkpoint_seconds

    supervisor.progress(_share(trajectories, entry.seeds))
    if supervisor.should_stop():
        return False, False
    while True:
        trainer.advance(supervisor.should_stop, save_is_due)
        supervisor.progress(_share(trajectories, entry.seeds))
        stopping = supervisor.should_stop()
        if not (stopping or trainer.finished or save_is_due()):
            continue
        saving = time.monotonic()
        checkpoint = trainer.checkpoint()
        if claim.is_superseded():
            raise _SupersededError
        provenance |= {"last_step": trainer.step, "seconds": saving - began}
        condition_file.write(path, trajectories, checkpoint, [*history, provenance])
        saved = time.monotonic()
        log(f"saved step {trainer.step} in {saved - saving:.2f} s")
        done = bool((trajectories.state[: entry.seeds] != SeedState.UNFINISHED).all())
        if done or stopping:
            return done, done or trainer.step != provenance["first_step"]
        if trainer.finished:  # Seeds added to the sweep have waited for the checkpoint's to end.
            trainer = Trainer(trajectories, None, kernels, device, overlap)


def _start_up(
    entry: Entry, options: Options, supervisor: Supervisor
) -> tuple["Kernels", "torch.device", dict[str, Any]]:
    """Open the device and compile. The last result begins this attempt's provenance."""
    import torch

    from model import device as devices
    from model import fast_path

    began = time.monotonic()
    devices.prepare_process()
    device = devices.open_device(options.device)
    path = fast_path.choose(entry.condition, device, options.compile)
    warnings = list(path.warnings)
    if options.device == "auto" and device.type == "cpu" and os.environ.get("SLURM_JOB_GPUS"):
        warnings.append("training on the CPU: the job has a GPU, but this torch has no CUDA")
    for warning in warnings:
        log(f"warning: {warning}")
        supervisor.warn(warning)
    how = "compiled" if path.kernels.compiled else "uncompiled"
    log(f"training on {devices.device_name(device)} in {path.precision}, {how}")
    provenance = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": platform.node(),
        "code": code.version(),
        "torch": str(torch.__version__),
        "device": devices.device_name(device),
        "precision": path.precision,
        "compiled": path.kernels.compiled,
        "cpp_kernels": path.kernels.native,
        "cuda_graphs": path.kernels.replayed,
        "warnings": warnings,
        "start_up_seconds": time.monotonic() - began,
    }
    return path.kernels, device, provenance


def _share(trajectories: Trajectories, seeds: int) -> float:
    logs, state = trajectories.logs[:seeds], trajectories.state[:seeds]
    return share_done(trajectories.condition, logs, state, seeds)
