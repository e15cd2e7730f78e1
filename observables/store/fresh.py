"""Looking for files that another host may just have written.

A host of a network file system remembers for up to a minute that a name was absent. A folder's
listing is not remembered in that way. So a name is looked up only once a listing has it, which
keeps such memories from forming. If one has formed all the same, we wait for it to expire.

In a root, use these functions in place of `Path.exists`, `glob` and `mkdir`, and read a file that
may be absent with `read_bytes`.
"""

import errno
import fnmatch
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PAUSE_SECONDS = 0.2
_patience_seconds = ContextVar("patience_seconds", default=120.0)
_listings: ContextVar[dict[Path, frozenset[str]] | None] = ContextVar("listings", default=None)


class UnseenError(OSError):
    """A file exists, but this host still remembers it as absent."""


def exists(path: Path) -> bool:
    """Tell whether a file or folder exists. If so, this host can open it once this returns."""
    path = path.absolute()
    if path.name in ("", ".."):
        return path.exists()
    try:
        return path.name in names(path.parent) and _wait_for(path)
    except PermissionError:  # A folder may be entered, and yet not be listed.
        return path.exists()


def names(folder: Path) -> frozenset[str]:
    """List a folder. One that does not exist is empty."""
    listings = _listings.get()
    if listings is None:
        return _list(folder)
    if folder not in listings:
        listings[folder] = _list(folder)
    return listings[folder]


def find(folder: Path, pattern: str) -> list[Path]:
    """Return, in order, the paths in a folder whose names match a shell's pattern."""
    paths = (folder / name for name in sorted(fnmatch.filter(names(folder), pattern)))
    return [path for path in paths if _wait_for(path)]


def read_bytes(path: Path) -> bytes:
    """Read a file, and raise `FileNotFoundError` only if it really is absent."""
    if not exists(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return path.read_bytes()


def make_folder(folder: Path) -> None:
    """Make a folder and those above it, unless they exist."""
    if folder.is_dir():
        return
    make_folder(folder.parent)
    try:
        folder.mkdir()
    except FileExistsError:
        if not (_wait_for(folder) and folder.is_dir()):
            raise


@contextmanager
def listing_once() -> Iterator[None]:
    """List each folder only once in this block, which looks for many files and writes none."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


@contextmanager
def without_waiting() -> Iterator[None]:
    """Raise `UnseenError` at once in this block, where one would wait for a file to appear."""
    token = _patience_seconds.set(0)
    try:
        yield
    finally:
        _patience_seconds.reset(token)


def _list(folder: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))  # noqa: PTH208
    except NotADirectoryError:
        return frozenset()
    except FileNotFoundError:
        return _list(folder) if exists(folder) and folder.is_dir() else frozenset()


def _wait_for(path: Path) -> bool:
    """Wait until this host sees a name that was listed. Return False if it is deleted meanwhile."""
    deadline = time.monotonic() + _patience_seconds.get()
    while not os.path.lexists(path):
        if path.name not in _list(path.parent):
            return False
        if time.monotonic() >= deadline:
            reason = "another host has just written it, and this one cannot see it yet; try again"
            raise UnseenError(errno.EAGAIN, reason, str(path))
        time.sleep(_PAUSE_SECONDS)
    return True
