"""Reading the data files and helper modules that a sweep file lists under `files`."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path

from observables.experiment import held_files, outside_data
from observables.store import layout
from observables.support.errors import UserError

MAX_MB = 100
MAX_FILES = 1_000


def hold(sweep_file: Path, listed: Sequence[str]) -> str:
    """Hold a sweep file's listed files in this process, and return the digest of their listing.

    The digest is empty if nothing is listed. It depends on the files' names and contents, and not
    on how they were spelt or ordered. Raises `UserError` if one cannot travel or if they are over a
    limit, which is checked before any is read. Of data with an absolute path, only a fingerprint is
    held.
    """
    sizes: dict[str, int] = {}
    outside: set[str] = set()
    try:
        for text in listed:
            if not (names := _files_of(sweep_file, text)):
                raise UserError(f"files: the folder {text} holds no files; remove it from the list")
            for name in names:
                if outside_data.is_outside(name):
                    outside.add(name)
                else:
                    sizes[name] = layout.source_file(sweep_file, name).stat().st_size
            _check_count(len(sizes) + len(outside))
        if (total := sum(sizes.values()) / 1e6) > MAX_MB:
            raise UserError(
                f"files: they take {total:,.1f} MB, over the limit of {MAX_MB} MB, and the largest "
                f"is {max(sizes, key=sizes.__getitem__)}. Leave large data on a shared file "
                "system, and list it and open it by its absolute path"
            )
        contents = {name: layout.source_file(sweep_file, name).read_bytes() for name in sizes}
        contents |= {name: outside_data.fingerprint(name) for name in outside}
    except OSError as error:
        raise UserError(f"files: {error.filename} cannot be read ({error.strerror})") from error
    return held_files.hold_listing(contents) if contents else ""


def _files_of(sweep_file: Path, text: str) -> list[str]:
    """Return the clean names of the files that one item of the list stands for."""
    folder = sweep_file.parent
    name = posixpath.normpath(posixpath.expanduser(text) if text.startswith("~/") else text)
    if outside_data.is_outside(name) and name.endswith(".py"):
        raise UserError(
            f"files: {text} is an absolute path, which only data may have; name a module relative "
            "to the sweep file"
        )
    if layout.source_file(sweep_file, name).is_file():
        return [name]
    path = folder / name
    if not path.exists():
        cure = "paths are relative to the sweep file"
        if set(text) & set("*?["):
            cure = "patterns are not expanded, so name each file or their folder"
        raise UserError(f"files: there is no file or folder {path}; {cure}")
    if folder.resolve().is_relative_to(path.resolve()):
        raise UserError(
            f"files: the folder {text!r} holds the sweep file, and perhaps its results, so every "
            "submit would train anew; name the files and subfolders that your code needs"
        )
    names = []
    for found in _walk(folder, name, ()):
        names.append(found)
        _check_count(len(names))
    return names


def _walk(folder: Path, name: str, above: tuple[Path, ...]) -> Iterator[str]:
    """Yield `name` if it is a file, or else the files below it, without hidden ones and caches."""
    path = folder / name
    if path.is_file():
        yield name
    elif not path.is_dir():
        raise UserError(f"files: {path} is a broken link or no ordinary file; remove it")
    elif path.resolve() in above:
        raise UserError(f"files: {path} is a link to a folder that holds it; remove it")
    else:
        for child in path.iterdir():
            if not child.name.startswith(".") and child.name != "__pycache__":
                yield from _walk(folder, f"{name}/{child.name}", (*above, path.resolve()))


def _check_count(count: int) -> None:
    if count > MAX_FILES:
        raise UserError(
            f"files: there are more than the limit of {MAX_FILES:,}; list fewer, or pack the data "
            "into one file"
        )
