"""The version of grokfss, and the copy of its source that queued jobs run.

A job may start days after its submission. It runs the copy in the root, so that an edit of the
checkout in the meantime changes nothing.
"""

import hashlib
from functools import cache
from pathlib import Path

from observables.files import atomic, layout

VERSION = "0.2.0"
"""The only definition of the version. The package's metadata reads it from here."""
_PACKAGES = ("observables", "model", "fss", "hpc")


@cache
def _sources() -> dict[str, bytes]:
    top = Path(__file__).parents[2]
    paths = (file for package in _PACKAGES for file in (top / package).rglob("*"))
    files = sorted(file for file in paths if file.suffix in (".py", ".sh", ".cpp", ".h"))
    return {str(file.relative_to(top)): file.read_bytes() for file in files}


@cache
def version() -> str:
    """Return the release and a hash of the source, which tells an edited checkout apart."""
    return f"{VERSION}+{hashlib.sha256(repr(_sources()).encode()).hexdigest()[:12]}"


def snapshot_path(root: Path) -> Path:
    return layout.code(root, version())


def write_snapshot(root: Path) -> None:
    """Copy the source into the root, unless this version is there already."""
    for name, source in _sources().items():
        if not (path := snapshot_path(root) / name).exists():
            atomic.replace(path, source)
