"""The copies of users' code and examples that a root keeps. Reading one runs nothing."""

import os
from contextlib import suppress
from pathlib import Path

from observables import user_code
from observables.condition import Condition
from observables.files import atomic, layout
from observables.support.errors import UserError


def store(root: Path, conditions: list[Condition]) -> None:
    """Copy the conditions' own files into the root, and mark them as submitted by this user.

    Only the files that this process holds are copied.
    """
    for digest in filter(user_code.is_held, {d for each in conditions for d in each.own_files}):
        path, content = layout.user_file(root, digest), user_code.held(digest)
        if not path.exists() or path.read_bytes() != content:
            atomic.replace(path, content)
        with suppress(OSError):
            atomic.replace(_mark_of_trust(digest), "")


def load(root: Path, condition: Condition) -> None:
    """Hold the condition's own files in this process.

    Raises `UserError` if one is gone or was changed.
    """
    for digest in condition.own_files:
        path = layout.user_file(root, digest)
        if not user_code.is_held(digest) and not (
            path.exists() and user_code.hold(path.read_bytes()) == digest
        ):
            raise UserError(f"{path} is gone or was changed; submit the sweep's file again")


def was_submitted_by_this_user(digest: str) -> bool:
    return _mark_of_trust(digest).exists()


def _mark_of_trust(digest: str) -> Path:
    """Return the path that marks a file as this user's.

    It lies outside every root, so that a root cannot bring marks with it.
    """
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "grokfss", "submitted", digest)
