"""The version of the code, and a frozen copy of it for jobs that start later."""

import hashlib
from functools import cache
from pathlib import Path

from observables.files import atomic, layout

VERSION = "0.1.0"
_PACKAGES = ("observables", "model", "fss", "hpc")


@cache
def _sources() -> dict[str, bytes]:
    top = Path(__file__).parents[2]
    found = (file for package in _PACKAGES for file in (top / package).rglob("*"))
    files = sorted(file for file in found if file.suffix in (".py", ".cpp", ".h"))
    return {str(file.relative_to(top)): file.read_bytes() for file in files}


@cache
def version() -> str:
    """The release and a hash of the sources, so that an edited checkout is told apart."""
    return f"{VERSION}+{hashlib.sha256(repr(_sources()).encode()).hexdigest()[:12]}"


def snapshot_path(root: Path) -> Path:
    return layout.code(root, version())


def write_snapshot(root: Path) -> None:
    for name, source in _sources().items():
        if not (path := snapshot_path(root) / name).exists():
            atomic.replace(path, source)
