"""Merging condition files. A file is taken whole, and only if it holds all that is here."""

import filecmp
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from hpc.jobs import claims, survey
from hpc.merge import outcomes
from hpc.merge.source import Source
from hpc.merge.tally import Tally
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.limits import MAX_SEEDS
from observables.store import atomic, condition_file, fresh, layout
from observables.store.condition_file import Contents
from observables.support.errors import UserError
from observables.trajectory import SeedState


def merge(source: Source, root: Path, tally: Tally) -> None:
    here = outcomes.Stored(root)
    for path in source.files:
        try:
            condition = condition_file.read_condition(path)
            if condition.key != path.stem:
                raise UserError(f"{path} holds another condition than its name says")
            _merge_one(path, condition, root, here, tally)
        except (UserError, PermissionError, FileNotFoundError) as error:
            tally.error(path.stem, error)


def _merge_one(
    path: Path, condition: Condition, root: Path, here: outcomes.Stored, tally: Tally
) -> None:
    target = layout.condition(root, condition)
    key = condition.key
    if fresh.exists(target) and filecmp.cmp(path, target, shallow=False):
        return
    with _staged(path, target) as copy:
        try:
            theirs = condition_file.read(copy, condition)  # This checks every array.
        except UserError as error:
            raise UserError(f"{path} is damaged, or cannot be read") from error
        before = _stamp(target)
        if seeds := outcomes.differing(
            here.read(condition), outcomes.from_run(theirs.trajectories)
        ):
            tally.conflict(key, outcomes.disagreement(seeds))
            return
        if before:
            ours = condition_file.read(target, condition)
            if _holds_all_of(ours, theirs):
                return
            if not _holds_all_of(theirs, ours):
                tally.conflict(
                    key,
                    "each file has logs or weights that the other lacks; the one here is kept",
                )
                return
        if not _take_from_tasks(root, condition, copy) or _stamp(target) != before:
            tally.conflict(key, "a task here is training it; merge again once that has ended")
            return
        if before:
            copy.replace(target)
        else:
            atomic.link(copy, target)
        tally.files += 1


@contextmanager
def _staged(path: Path, target: Path) -> Iterator[Path]:
    """Copy a file to a hidden name beside its target, so that what is checked is what is kept.

    A task that starts meanwhile deletes the copy as a leftover, so it cannot replace a later save.
    """
    fresh.make_folder(target.parent)
    for leftover in fresh.find(target.parent, f".{target.name}.*.merging*"):  # Of an earlier merge.
        leftover.unlink(missing_ok=True)
    copy = target.with_name(f".{target.name}.{uuid.uuid4().hex}.merging.tmp")
    try:
        with path.open("rb") as reading, copy.open("wb") as writing:
            shutil.copyfileobj(reading, writing)
            writing.flush()
            os.fsync(writing.fileno())
        yield copy
    finally:
        copy.unlink(missing_ok=True)


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if fresh.exists(path) else None


def _holds_all_of(whole: Contents, part: Contents) -> bool:
    """Tell whether `whole` has come as far as `part` in every seed, and kept the same weights.

    The state from which an unfinished seed goes on does not count, since a later one replaces it.
    """
    behind = part.trajectories
    count = len(behind.logs)
    ahead = whole.trajectories.grown(count)
    ended_in_whole = ahead.state[:count] != SeedState.UNFINISHED
    ended_in_part = behind.state[:count] != SeedState.UNFINISHED
    has_as_many_logs = ahead.logs[:count] >= behind.logs
    if not np.all(ended_in_whole | (~ended_in_part & has_as_many_logs)):
        return False

    weights = set()
    states = set()
    for checkpoint in whole.checkpoints:
        saved = {(checkpoint.step, seed) for seed in checkpoint.seeds}
        weights |= saved
        if checkpoint.has_optimiser:
            states |= saved
    for checkpoint in part.checkpoints:
        held = states if checkpoint.has_optimiser else weights
        for seed in checkpoint.seeds:
            is_replaced = checkpoint.has_optimiser and not ended_in_part[seed]
            if not is_replaced and (checkpoint.step, seed) not in held:
                return False
    return True


def _take_from_tasks(root: Path, condition: Condition, staged: Path) -> bool:
    """Make sure that no task, even a frozen one, saves over a merged file. False if one lives."""
    if not claims.latest(root, [condition.key])[condition.key].number:
        return True
    (status,) = survey.take(root, "_merge", [Entry(condition, MAX_SEEDS + 1)]).statuses
    if status.is_alive or not status.claim.take_back():
        return False
    atomic.remove_leftovers(layout.condition(root, condition), keep=staged)
    return True
