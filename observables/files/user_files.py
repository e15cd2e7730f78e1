"""The copies of users' code, data and examples that a root keeps. Reading one runs nothing."""

import os
from contextlib import suppress
from pathlib import Path

from observables import user_code
from observables.condition import Condition
from observables.files import atomic, layout
from observables.support.errors import UserError


def store(root: Path, conditions: list[Condition]) -> None:
    """Copy the conditions' own files into the root, and mark them as submitted by this user.

    Only the files that this process holds are copied. The mark on a listing of `files` covers all
    that it lists, because its digest depends on theirs.
    """
    for listing in filter(user_code.is_held, {each.files for each in conditions}):
        for digest in filter(user_code.is_held, user_code.listing(listing).values()):
            _store(root, digest)
    for digest in filter(user_code.is_held, {d for each in conditions for d in each.own_files}):
        _store(root, digest)
        with suppress(OSError):
            atomic.replace(_mark_of_trust(digest), "")


def load(root: Path, condition: Condition) -> None:
    """Hold the condition's own files in this process.

    Raises `UserError` if one is gone or was changed.
    """
    for digest in condition.own_files:
        _load(root, digest)
    for digest in user_code.listing(condition.files).values():
        _load(root, digest)


def _store(root: Path, digest: str) -> None:
    path, content = layout.user_file(root, digest), user_code.held(digest)
    if not path.exists() or path.read_bytes() != content:
        atomic.replace(path, content)


def _load(root: Path, digest: str) -> None:
    path = layout.user_file(root, digest)
    if not user_code.is_held(digest) and not (
        path.is_file() and user_code.hold(path.read_bytes()) == digest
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
