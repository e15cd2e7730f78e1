"""One attempt at a task: load its condition's file, train, and save, locally or on Slurm."""

import dataclasses
import os
import platform
import sys
import time
import traceback
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Protocol

from hpc.config.options import Options
from hpc.jobs import claims
from hpc.jobs.launch import Attempt, Launch
from observables.files import atomic, condition_file, layout
from observables.files.manifest import Entry
from observables.support.errors import UserError
from observables.trajectory import SeedState, Trajectories, share_done

# BLAS reads these when it loads, so whoever starts a worker puts them in its environment.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


class Supervisor(Protocol):
    failures: dict[str, str]
    """The trials of backends that are given up, each with its reason."""
    is_second_try: bool
    """Whether this process tries again what brought down the last, in an empty compile cache."""

    def watch(self, trial: str) -> AbstractContextManager[None]:
        """If the block fails, or the process dies in it, the attempt starts again in a new one."""

    def should_stop(self, warning_seconds: float) -> bool: ...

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
        done, gained = _train(launch, entry, options, claim, supervisor)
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
    launch: Launch, entry: Entry, options: Options, claim: claims.Claim, supervisor: Supervisor
) -> tuple[bool, bool]:
    """Returns whether the condition is done, and whether anything was gained."""
    condition = entry.condition
    path = layout.condition(claim.root, condition)
    atomic.remove_leftovers(path)
    if condition_file.read_progress(path, condition, entry.seeds).done:
        return True, False
    trajectories, checkpoint, history = Trajectories.empty(condition, entry.seeds), None, []
    if path.exists():
        trajectories = condition_file.read_trajectories(path, condition).grown(entry.seeds)
        checkpoint = condition_file.read_checkpoint(path, condition)
        history = condition_file.read_provenance(path, condition)

    # Imported late: a task must be able to take a signal before torch has loaded.
    from hpc.worker import start_up
    from model.trainer import Trainer

    started = start_up.start(launch, condition, options, history, supervisor)
    kernels, device, provenance = started.choice.kernels, started.device, started.provenance
    for warning in provenance["warnings"]:
        log(f"warning: {warning}")
        supervisor.warn(warning)
    log(f"training on {provenance['device']} in {kernels.precision}, {kernels.backend} kernels")
    trainer = Trainer(trajectories, checkpoint, kernels, device)
    provenance["first_step"] = trainer.step
    began = saved = time.monotonic()

    def should_stop() -> bool:
        return supervisor.should_stop(options.warning_seconds)

    def save_is_due() -> bool:
        return time.monotonic() - saved > options.checkpoint_seconds

    supervisor.progress(_share(trajectories, entry.seeds))
    if should_stop():
        return False, False
    while True:
        with supervisor.watch(started.choice.trial):
            trainer.advance(should_stop, save_is_due)
            supervisor.progress(_share(trajectories, entry.seeds))
            stopping = should_stop()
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
            trainer = Trainer(trajectories, None, kernels, device)


def _share(trajectories: Trajectories, seeds: int) -> float:
    logs, state = trajectories.logs[:seeds], trajectories.state[:seeds]
    return share_done(trajectories.condition, logs, state, seeds)
