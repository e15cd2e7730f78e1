"""The replacement of an earlier report's files, in a folder that may also hold a user's own."""

import hashlib
import json
import tempfile
from pathlib import Path

from observables.store import atomic, fresh
from observables.support.errors import UserError

PAGE = "report.md"
APPENDIX = "appendix.md"
WEB_PAGE = "report.html"
_INVENTORY = ".written.json"
"""The file that lists each file that a report wrote, with the digests of what it may hold."""


def check(folder: Path) -> None:
    """Raise UserError if the folder is not writable, so that no analysis is run in vain."""
    nearest = next(path for path in (folder, *folder.parents) if fresh.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UserError(
            f"cannot write the report to {folder} ({error.strerror}); give another with --out"
        ) from error


def publish(folder: Path, files: dict[str, bytes]) -> None:
    """Write a report's files, and delete the unchanged ones that only an earlier report had.

    The order of the writes makes an interruption safe. At any moment the page in the folder has all
    its figures, and the inventory lists every file that was written.
    """
    earlier = _inventory(folder)
    new = {name: [_digest(data)] for name, data in files.items()}
    both = {name: [*earlier.get(name, []), *new.get(name, [])] for name in earlier | new}
    atomic.replace(folder / _INVENTORY, json.dumps(both))
    atomic.replace_all(folder, {name: data for name, data in files.items() if name != PAGE})
    atomic.replace(folder / PAGE, files[PAGE])
    for path in folder.iterdir():
        # A file that has been changed since is the user's.
        if path.name in earlier.keys() - new and _digest(path.read_bytes()) in earlier[path.name]:
            path.unlink()
    atomic.replace(folder / _INVENTORY, json.dumps(new))


def _inventory(folder: Path) -> dict[str, list[str]]:
    """Return the digests of the files that earlier reports wrote here, by name."""
    try:
        return dict(json.loads(fresh.read_bytes(folder / _INVENTORY)))
    except (FileNotFoundError, ValueError):
        return {}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
