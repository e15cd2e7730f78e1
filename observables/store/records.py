"""Reading, checking and updating the JSON records of a root."""

import errno
import json
import os
import random
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from observables.store import atomic, fresh
from observables.support.errors import UserError

T = TypeVar("T")

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What building something from a damaged document can raise."""


def read(path: Path, build: Callable[[Any], T], cure: str) -> T:
    """Load a JSON file, and return what `build` makes of the document.

    If the file is damaged, it raises a `UserError` whose message ends with `cure`.
    """
    try:
        return build(json.loads(fresh.read_bytes(path)))
    except DAMAGE as error:
        raise UserError(f"cannot read {path} ({error}); {cure}") from error


def check(**is_valid: bool) -> None:
    """Raise `ValueError` for the first of a record's keys whose value is not valid."""
    for key, holds in is_valid.items():
        if not holds:
            raise ValueError(f"the value of {key!r} is not valid")


def are_numbers(values: Iterable[Any]) -> bool:
    return set(map(type, values)) <= {int, float}


def update(path: Path, revised: Callable[[], str]) -> None:
    """Replace a record by what `revised` makes of it, without undoing another writer's update.

    A writer creates its draft, deletes all other drafts, and only then reads. So of two that
    overlap, one reads what the other wrote, or else finds its own draft gone and starts again. That
    holds however long either is frozen, which no lock with a time limit could promise.
    """
    fresh.make_folder(path.parent)
    while True:
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
        draft.touch(exist_ok=False)
        try:
            atomic.remove_leftovers(path, keep=draft)
            if _publish(draft, path, revised()):
                return
        finally:
            draft.unlink(missing_ok=True)
        # Writers in step would delete each other's drafts for ever. Training seeds `random` alike.
        time.sleep(random.SystemRandom().random())


def _publish(draft: Path, path: Path, text: str) -> bool:
    """Fill the draft and put it in the record's place. Return False if it has been deleted."""
    try:
        with draft.open("r+b") as file:  # This mode does not create it again.
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise OSError(error.errno, error.strerror, str(path)) from error
    return True
