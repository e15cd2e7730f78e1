"""Writing a file so that a reader, or a crash, sees all of it or none of it."""

import errno
import glob
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from observables.store import fresh
from observables.support.errors import UserError


def replace(
    path: Path, content: bytes | memoryview | str, check: Callable[[], None] = lambda: None
) -> None:
    """Put `content` at `path`. On any failure the earlier file stays as it was.

    `check` raises an error if another writer has taken the path over. That writer first makes
    itself known to `check`, and then calls `remove_leftovers`. We check once our temporary file
    exists. So wherever we are frozen meanwhile, either the check fails or that file is gone.
    """

    def publish(temporary: Path, path: Path) -> None:
        check()
        try:
            temporary.replace(path)
        except FileNotFoundError:
            check()
            if not path.parent.is_dir():
                raise
            replace(path, content, check)  # A writer that was itself stale has removed our file.

    _write(path, content, publish)


def replace_all(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        replace(folder / name, content)


def create(path: Path, content: str) -> None:
    """Write `content` to a new file, or raise `FileExistsError` if `path` exists.

    Of several processes that try at once, only one succeeds. This takes a hard link, which is
    exclusive on every cluster file system, as `flock` is not. Raises `UserError` if the file system
    has no hard links.
    """
    _write(path, content, link)


def link(source: Path, path: Path) -> None:
    """Give a complete file a new name, or raise `FileExistsError` if that is taken."""
    try:
        os.link(source, path)
    except OSError as error:
        if error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EXDEV, errno.EMLINK):
            raise UserError(
                f"the file system of {path.parent} has no hard links ({error.strerror}), which "
                "keep two tasks from training one condition; choose a --root on another, such as "
                "scratch"
            ) from error
        # If NFS loses the reply, it sends the request again, which then meets the first one's link.
        if not _is_linked(source, path):
            raise
    # BeeGFS can be set to make a symbolic link instead. That is as exclusive, but would dangle.
    if path.is_symlink():
        source.replace(path)


def _is_linked(source: Path, path: Path) -> bool:
    with suppress(OSError):
        return source.stat().st_nlink > 1 or path.samefile(source)
    return False


def remove_leftovers(path: Path, keep: Path | None = None) -> None:
    """Delete the temporary files of earlier writers, which may be dead or only frozen."""
    for leftover in fresh.find(path.parent, f".{glob.escape(path.name)}.*.tmp"):
        if leftover != keep:
            leftover.unlink(missing_ok=True)


def _write(
    path: Path, content: bytes | memoryview | str, publish: Callable[[Path, Path], None]
) -> None:
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    fresh.make_folder(path.parent)
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        publish(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)
