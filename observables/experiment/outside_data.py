"""Data that a sweep lists by an absolute path, which stay where they are and never enter a root.

In the listing of `files`, a short fingerprint of the content stands in for such a file. So the
content is part of a condition's key, as that of a file that travels is.
"""

import hashlib
from functools import cache
from pathlib import Path

from observables.experiment import held_files
from observables.support.errors import UserError


def is_outside(name: str) -> bool:
    """Tell whether a name in a listing is that of data which stay where they are."""
    return name.startswith("/")


def fingerprint(name: str) -> bytes:
    """Return what stands in for the file. A process reads it again only if it has been written."""
    status = Path(name).stat()
    return _fingerprint(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def check(name: str, submitted: bytes) -> None:
    """Raise `UserError` unless the file still has the fingerprint that it was submitted with."""
    try:
        is_unchanged = fingerprint(name) == submitted
    except OSError as error:
        raise UserError(f"files: {name} cannot be read here ({error.strerror})") from error
    if not is_unchanged:
        raise UserError(
            f"files: {name} has changed since it was submitted; put it back, or submit the "
            "sweep's file again, which makes new conditions"
        )


def check_listed(files: str) -> None:
    """Raise `UserError` if any outside data in the held listing of this digest have changed."""
    for name, digest in held_files.listing(files).items():
        if is_outside(name):
            check(name, held_files.held(digest))


@cache
def _fingerprint(name: str, *_status: int) -> bytes:
    with Path(name).open("rb") as file:
        return f"sha256 {hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode()
