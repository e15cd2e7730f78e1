"""What this user has agreed to run, by the digest of its content.

The marks lie outside every root, so that a root cannot bring any with it, and so that each user of
a shared root has their own.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from observables.store import atomic, fresh

_in_this_process: set[Path] = set()
"""The marks that hold here even if they are not stored, as on a node that has no home folder."""


def grant(digests: Iterable[str], lasting: bool = True) -> None:
    """Trust these contents in this process and, if `lasting`, in every later one of this user."""
    for mark in map(_mark, digests):
        _in_this_process.add(mark)
        with suppress(OSError):
            if lasting and not fresh.exists(mark):
                atomic.replace(mark, "")


def is_granted(digest: str) -> bool:
    mark = _mark(digest)
    with suppress(OSError):
        return mark in _in_this_process or fresh.exists(mark)
    return False


def users_own_folder() -> Path:
    """Return the folder, outside every root, for what this user alone has chosen."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state", "grokfss")


def _mark(digest: str) -> Path:
    # A stored record may give any text as a digest, and a path must not lead to some other file.
    name = digest if digest.isalnum() else digest.encode().hex() + "-"
    return users_own_folder() / "submitted" / name
