"""One attempt at a task: load its condition's file, train, and save, locally or on Slurm."""

import dataclasses
import math
import os
import platform
import sys
import time
import traceback
from datetime import datetime
from typing import NamedTuple

import numpy as np

from hpc.jobs import claims, overrides
from hpc.jobs.claims import Claim, Holder
from hpc.jobs.finished_before import FinishedBefore
from hpc.jobs.launch import Attempt, Launch, SupersededError
from hpc.jobs.resources import Options
from hpc.worker import blame
from hpc.worker.supervisor import Supervisor
from observables.experiment.entry import Entry
from observables.store import atomic, condition_file, layout, user_files
from observables.store.condition_file import Contents
from observables.store.relatives import Relatives
from observables.support import memory
from observables.support.errors import UserError
from observables.trajectory import Checkpoint, SeedState, Trajectories, share_done

# BLAS reads these when it loads, so whoever starts a worker puts them in its environment.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_SECONDS_BETWEEN_LINES = 30


class _WithdrawnError(Exception):
    """The task must stop without saving, because no sweep wants its condition any more."""


class Result(NamedTuple):
    """How a stretch of training ended."""

    is_done: bool
    has_gained: bool
    """Whether it took any step."""


@dataclasses.dataclass
class Assignment:
    """One task's hold on its condition, which is checked before every save."""

    launch: Launch
    task: int
    launched: Entry
    """The entry as it was launched, before any override."""
    claim: Claim

    def seeds_wanted(self) -> int:
        by_sweep = overrides.read_all(self.launch.root)
        return overrides.seeds_wanted(by_sweep, self.launch, self.launched)

    def wanted(self) -> Entry:
        """Return the entry with its seeds overridden. Dismisses the task if they are now zero."""
        seeds = self.seeds_wanted()
        if not seeds:
            raise _WithdrawnError
        return dataclasses.replace(self.launched, seeds=seeds)

    def save(self, contents: Contents) -> None:
        """Write the condition's file. Dismisses the task if another has claimed it since."""
        self.launch.check_in_place()
        path = layout.condition(self.launch.root, self.launched.condition)
        condition_file.write(path, contents, self.check)

    def check(self) -> None:
        claims.check_is_held(self.launch, self.task, self.claim.key)

    def renew(self) -> None:
        """Claim the condition again, because more seeds were requested after this task finished.

        Dismisses the task if another submit has claimed it first.
        """
        self.check()
        if not self.claim.pass_to(self.launch, self.task):
            raise SupersededError
        self.claim = self.claim.successor


def attempt(launch: Launch, task: int, supervisor: Supervisor) -> Attempt:
    """Train a task until it is done or told to stop. The outcome is recorded, and never raised."""
    earlier = launch.attempt(task)
    host = platform.node()
    running = Attempt(host, "running", stalls=earlier.stalls if earlier else 0)
    launch.record(task, running)
    try:
        outcome = _train_until_settled(launch, task, running, supervisor)
    except SupersededError:
        outcome = Attempt(host, "superseded", "another task has taken this condition over")
    except _WithdrawnError:
        outcome = Attempt(host, "withdrawn", "no sweep asks for this condition any more")
    except Exception as error:
        if not (isinstance(error, UserError | OSError) or memory.has_run_out(error)):
            traceback.print_exc()
        outcome = Attempt(host, "failed", blame.explain_error(launch, task, error))
    launch.record(task, outcome)
    log(f"{outcome.state}: {outcome.reason}" if outcome.reason else outcome.state)
    return outcome


def log(message: str) -> None:
    print(dated(message), file=sys.stderr, flush=True)


def dated(message: str) -> str:
    return f"[{datetime.now():%Y-%m-%d %H:%M:%S}] {message}"


def _train_until_settled(
    launch: Launch, task: int, running: Attempt, supervisor: Supervisor
) -> Attempt:
    """Train the task's entry, and train on whenever an override has added seeds meanwhile."""
    launch.check_in_place()
    launched = launch.entry(task)
    options = launch.options()
    key = launched.condition.key
    assignment = Assignment(launch, task, launched, claims.latest(launch.root, [key])[key])
    if assignment.claim.holder() != Holder(launch.folder, task):
        raise SupersededError
    assignment.check()
    atomic.remove_leftovers(layout.condition(launch.root, launched.condition))
    while True:
        entry = assignment.wanted()
        log(f"{entry.label}, {entry.seeds} seeds, on {running.host} (process {os.getpid()})")
        result = train(assignment, entry, options, supervisor)
        if not result.is_done:
            stalls = 0 if result.has_gained else running.stalls + 1
            return Attempt(running.host, "interrupted", stalls=stalls)
        # Said before looking, so that a sweep which asks for more seeds either is seen or sees it.
        done = Attempt(running.host, "done")
        launch.record(task, done)
        if assignment.seeds_wanted() <= entry.seeds:
            return done
        launch.record(task, running)
        assignment.renew()


def train(assignment: Assignment, entry: Entry, options: Options, supervisor: Supervisor) -> Result:
    """Train the entry's unfinished seeds, from their stored state, and save at intervals."""
    launch = assignment.launch
    condition = entry.condition
    path = layout.condition(launch.root, condition)
    if condition_file.read_progress(path, condition, entry.seeds).done:
        return Result(is_done=True, has_gained=False)
    relatives = Relatives(launch.root, FinishedBefore(launch.root).seeds)
    stored = relatives.gather(entry, with_weights=True)
    trajectories = stored.trajectories
    if not _unfinished(trajectories, entry):  # A relative has finished since the launch.
        assignment.save(stored)
        return Result(is_done=True, has_gained=False)

    # Imported late: a task must be able to take a signal before torch has loaded.
    from hpc.worker import start_up
    from model.ensemble import initial_checkpoint
    from model.trainer import Trainer

    user_files.load(launch.root, condition)
    seeds = len(_unfinished(trajectories, entry))
    started = start_up.start(launch, condition, seeds, options, stored.provenance, supervisor)
    kernels = started.choice.kernels
    provenance = started.provenance
    for warning in provenance["warnings"]:
        log(f"warning: {warning}")
        supervisor.warn(warning)
    log(f"training on {provenance['device']} in {kernels.precision}, {kernels.backend} kernels")

    def next_cohort() -> Trainer:
        """Return a trainer for seeds that are at one step. Those with a checkpoint go first."""
        waiting = _unfinished(trajectories, entry)
        start = _take_checkpoint(stored, waiting)
        return Trainer(
            trajectories,
            start or initial_checkpoint(condition, waiting),
            kernels,
            started.device,
            keep=entry.keep,
            snapshots=entry.snapshots,
            cores=supervisor.cores,
        )

    def should_stop() -> bool:
        return supervisor.should_stop(options.warning_seconds)

    def save_is_due() -> bool:
        return time.monotonic() - saved > options.checkpoint_seconds

    trainer = next_cohort()
    commentary = _Commentary(trajectories)
    stored.provenance.append(provenance)
    provenance["first_step"] = trainer.step
    began = time.monotonic()
    saved = began
    supervisor.progress(_share(trajectories, entry.seeds))
    try:
        if should_stop():
            return Result(is_done=False, has_gained=False)
        while True:
            with supervisor.watch(started.choice.trial):
                before = trainer.seed_steps
                trainer.advance(should_stop, save_is_due)
                supervisor.progress(_share(trajectories, entry.seeds))
                commentary.follow(trainer.seed_steps - before, trainer.finished)
                stopping = should_stop()
                if not (stopping or trainer.finished or save_is_due()):
                    continue
                saving = time.monotonic()
                checkpoint = trainer.checkpoint()
                stored.checkpoints += trainer.take_kept()
            provenance |= {"last_step": trainer.step, "seconds": saving - began}
            checkpoints = stored.checkpoints + ([checkpoint] if checkpoint else [])
            assignment.save(dataclasses.replace(stored, checkpoints=checkpoints))
            saved = time.monotonic()
            log(f"saved step {trainer.step} in {saved - saving:.2f} s")
            is_done = not _unfinished(trajectories, entry)
            if is_done or stopping:
                return Result(is_done, has_gained=trainer.step != provenance["first_step"])
            assignment.wanted()  # It may have been withdrawn.
            if trainer.finished:
                trainer.close()
                trainer = next_cohort()
    finally:
        trainer.close()


class _Commentary:
    """Writes a line on accuracy and speed to the task's log: at first, now and then, and last."""

    def __init__(self, trajectories: Trajectories) -> None:
        self._run = trajectories
        self._logs = trajectories.logs.copy()
        self._since = time.monotonic()
        self._due = -math.inf
        self._seed_steps = 0

    def follow(self, seed_steps: int, is_last: bool) -> None:
        """Count the steps that were just taken, and write a line if one is due."""
        self._seed_steps += seed_steps
        run = self._run
        now = time.monotonic()
        seeds = np.flatnonzero(run.logs - self._logs)
        if not len(seeds) or (now < self._due and not is_last):
            return
        training = run.condition.training
        logs = run.logs[seeds]
        train_accuracy = run.values["train_accuracy"][seeds, logs - 1].mean()
        test_accuracy = run.values["test_accuracy"][seeds, logs - 1].mean()
        speed = self._seed_steps / (now - self._since)
        log(
            f"step {training.step_of(int(logs.max()))} of {training.max_steps}: mean accuracy "
            f"{train_accuracy:.3f} in training and {test_accuracy:.3f} held out, "
            f"{len(seeds)} seeds, {speed:,.0f} seed-steps/s"
        )
        self._seed_steps = 0
        self._logs = run.logs.copy()
        self._since = now
        self._due = now + _SECONDS_BETWEEN_LINES


def _take_checkpoint(stored: Contents, seeds: list[int]) -> Checkpoint | None:
    """Remove and return the first stored checkpoint from which any of these seeds can go on."""
    for checkpoint in stored.checkpoints:
        if any(checkpoint.resumes(seed) for seed in seeds):
            stored.checkpoints = [other for other in stored.checkpoints if other is not checkpoint]
            return checkpoint
    return None


def _unfinished(trajectories: Trajectories, entry: Entry) -> list[int]:
    return [seed for seed in range(entry.seeds) if trajectories.state[seed] == SeedState.UNFINISHED]


def _share(trajectories: Trajectories, seeds: int) -> float:
    logs = trajectories.logs[:seeds]
    state = trajectories.state[:seeds]
    return share_done(trajectories.condition, logs, state, seeds)
