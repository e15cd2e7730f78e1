"""The version of grokfss, and the copy of its source that queued jobs run.

A job may start days after its submission. It runs the copy in the root, so that an edit of the
checkout in the meantime changes nothing.
"""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from observables.store import atomic, fresh, layout

VERSION = "0.2.0"
"""The only definition of the version. The package's metadata reads it from here."""
_PACKAGES = ("observables", "model", "fss", "hpc")
_SUFFIXES = (".py", ".sh", ".cpp", ".h", ".jinja")


@cache
def _sources() -> dict[str, bytes]:
    top = Path(__file__).parents[2]
    paths = (file for package in _PACKAGES for file in (top / package).rglob("*"))
    files = sorted(file for file in paths if file.suffix in _SUFFIXES)
    return {str(file.relative_to(top)): file.read_bytes() for file in files}


@cache
def version() -> str:
    """Return the release and a hash of the source, which tells an edited checkout apart."""
    return f"{VERSION}+{hashlib.sha256(repr(_sources()).encode()).hexdigest()[:12]}"


def snapshot_path(root: Path) -> Path:
    """Return the folder of this user's copy. Another user could change theirs at any time."""
    path = layout.code(root, version())
    if fresh.exists(path) and path.lstat().st_uid != os.getuid():
        return layout.code(root, f"{version()}-{os.getuid()}")
    return path


def write_snapshot(root: Path) -> None:
    """Make the root's copy exactly our source.

    A root may have come from anybody, so what it holds under this version's name proves nothing.
    """
    # Whoever makes the usual folder owns it, which settles where the copy goes.
    _make_real_folder(snapshot_path(root))
    folder = snapshot_path(root)
    _make_real_folder(folder)
    sources = {folder / name: source for name, source in _sources().items()}
    intact = _remove_all_but(sources, folder)
    for path in sources.keys() - intact:
        atomic.replace(path, sources[path])


def _make_real_folder(folder: Path) -> None:
    if fresh.exists(folder) and folder.is_symlink():
        folder.unlink()
    fresh.make_folder(folder)


def _remove_all_but(sources: dict[Path, bytes], folder: Path) -> set[Path]:
    """Delete the files below a folder that are not sources, and return those that are unchanged.

    Python would import an added module, or cached bytecode in place of its source. A hidden file
    cannot be imported, and may be another submit's temporary one.
    """
    intact = set()
    for path in fresh.find(folder, "*"):
        with suppress(FileNotFoundError):
            if path.is_symlink():
                path.unlink()
            elif path.is_dir():
                intact |= _remove_all_but(sources, path)
            elif path not in sources and not path.name.startswith("."):
                path.unlink()
            elif path in sources and path.read_bytes() == sources[path]:
                intact.add(path)
    return intact
