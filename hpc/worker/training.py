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
from observables.files.relatives import Relatives
from observables.support.errors import UserError, summary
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
        outcome = Attempt(outcome.host, "failed", summary(error))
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
    stored = Relatives(claim.root).gather(entry, with_weights=True)
    trajectories = stored.trajectories
    if not _unfinished(trajectories, entry):  # A relative has finished since the launch.
        condition_file.write(path, stored)
        return True, False

    # Imported late: a task must be able to take a signal before torch has loaded.
    from hpc.worker import start_up
    from model.ensemble import initial_checkpoint
    from model.trainer import Trainer

    started = start_up.start(launch, condition, options, stored.provenance, supervisor)
    kernels, device, provenance = started.choice.kernels, started.device, started.provenance
    for warning in provenance["warnings"]:
        log(f"warning: {warning}")
        supervisor.warn(warning)
    log(f"training on {provenance['device']} in {kernels.precision}, {kernels.backend} kernels")

    def next_cohort() -> Trainer:
        """Seeds that are at one step. Those with a checkpoint go first."""
        waiting = _unfinished(trajectories, entry)
        start = next((c for c in stored.checkpoints if any(map(c.resumes, waiting))), None)
        stored.checkpoints = [each for each in stored.checkpoints if each is not start]
        start = start or initial_checkpoint(condition, waiting)
        return Trainer(trajectories, start, kernels, device, None, entry.keep, entry.snapshots)

    trainer = next_cohort()
    stored.provenance.append(provenance)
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
            stored.checkpoints += trainer.take_kept()
        if claim.is_superseded():
            raise _SupersededError
        provenance |= {"last_step": trainer.step, "seconds": saving - began}
        checkpoints = stored.checkpoints + ([checkpoint] if checkpoint else [])
        condition_file.write(path, dataclasses.replace(stored, checkpoints=checkpoints))
        saved = time.monotonic()
        log(f"saved step {trainer.step} in {saved - saving:.2f} s")
        done = not _unfinished(trajectories, entry)
        if done or stopping:
            return done, done or trainer.step != provenance["first_step"]
        if trainer.finished:
            trainer = next_cohort()


def _unfinished(trajectories: Trajectories, entry: Entry) -> list[int]:
    return [seed for seed in range(entry.seeds) if trajectories.state[seed] == SeedState.UNFINISHED]


def _share(trajectories: Trajectories, seeds: int) -> float:
    logs, state = trajectories.logs[:seeds], trajectories.state[:seeds]
    return share_done(trajectories.condition, logs, state, seeds)
