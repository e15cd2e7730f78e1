"""Keeping a sweep's folder a complete archive, which can be published and trained on elsewhere.

The folder holds a sweep file that asks for exactly the manifest's entries, the user's files that
those need, and nothing private. No user's code runs here, and none becomes trusted.
"""

import json
import posixpath
import tomllib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from observables.experiment import held_files, outside_data
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.pointers import Pointer
from observables.store import (
    atomic,
    fresh,
    layout,
    manifest,
    sweep_document,
    toml_text,
    user_files,
)
from observables.store.manifest import Manifest, entry_from_dict

_MARK = "# Written by grokfss from manifest.json, and kept up to date unless you edit it: "


def is_generated(sweep_file: Path) -> bool:
    """Tell whether this sweep file was written from a manifest, even if it was edited since."""
    return (_content(sweep_file) or b"").startswith(_MARK.encode())


def store(root: Path, sweep: Manifest) -> None:
    """Write a sweep's manifest, and the sweep file and the user's files that go with it."""
    manifest.write(root, sweep)
    refresh(root, sweep)


def refresh(root: Path, sweep: Manifest) -> None:
    """Bring the sweep's folder in line with its manifest. Only what differs is written."""
    entries = (*sweep.entries, *sweep.in_training, *_asked_of_campaign(root, sweep.name))
    needed = [entry.condition for entry in entries]
    user_files.copy_into_sweep(root, sweep.name, needed)
    placed = _write_sweep_file(root, sweep) if sweep.entries else set()
    # The copies by digest show which named files are ours, so they go last.
    _remove_named_copies(root, sweep.name, placed)
    user_files.remove_from_sweep(root, sweep.name, but_for=needed)


def _asked_of_campaign(root: Path, sweep: str) -> list[Entry]:
    """Return the entries from which a campaign's later rounds may still be made."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        document = json.loads(fresh.read_bytes(layout.campaign(root, sweep)))
        return [entry_from_dict(values) for values in document["asked"]]
    return []


def _write_sweep_file(root: Path, sweep: Manifest) -> set[Path]:
    """Write the sweep file with the user's files beside it, and return the paths of them all."""
    conditions = [entry.condition for entry in sweep.entries]
    digests = {condition.files for condition in conditions if condition.files}
    listings = {digest: user_files.listing(root, digest) for digest in digests}
    contents, lacking = _named_files(root, conditions, listings.values())
    notes = [
        f"The submitted version of {json.dumps(name)} is not here." for name in sorted(lacking)
    ]
    if not all(listings.values()):
        notes.append("The submitted `files` are not here.")
    if sweep.is_campaign:
        notes.append("These are a campaign's conditions so far. hpc.resume goes on with it.")
    names = {digest: list(listing) for digest, listing in listings.items()}
    document = sweep_document.describe(sweep.name, sweep.entries, names)
    body = toml_text.dumps(document, notes).encode()
    return _place(root, sweep.name, contents, _mark(body) + b"\n" + body)


def _named_files(
    root: Path, conditions: list[Condition], listings: Iterable[dict[str, str]]
) -> tuple[dict[str, bytes], set[str]]:
    """Return the content of each of the user's files by its name, and the names that lack one.

    A name lacks its content if the copy is lost, or if the conditions need two versions of it.
    """
    versions = [
        (pointer.file, pointer.digest) for condition in conditions for pointer in condition.pointers
    ]
    for condition in conditions:
        if condition.task:
            versions.append((Pointer.parse(condition.operation).file, condition.task.file))
    for listing in listings:
        for name, digest in listing.items():
            if not outside_data.is_outside(name):
                versions.append((name, digest))
    contents: dict[str, bytes] = {}
    lacking = set()
    for typed, digest in dict.fromkeys(versions):
        name = posixpath.normpath(typed)
        content = user_files.read(root, digest)
        if content is None or contents.get(name, content) != content:
            lacking.add(name)
        if content is not None:
            contents[name] = content
    return contents, lacking


def _place(root: Path, sweep: str, own_files: dict[str, bytes], text: bytes) -> set[Path]:
    """Write the sweep file and the user's files, in the first folder where they replace no edit."""
    tried: list[Path] = []
    while True:
        folder = layout.sweep_file_folder(root, sweep, len(tried))
        tried.append(folder)
        files = {layout.named_file(folder, name): content for name, content in own_files.items()}
        files[folder / layout.SWEEP_FILE] = text
        changed = {path: content for path, content in files.items() if _content(path) != content}
        if all(_may_replace(root, sweep, path) for path in changed):
            break
    for path, content in changed.items():
        atomic.replace(path, content)
    for folder in layout.sweep_file_folders(root, sweep):
        path = folder / layout.SWEEP_FILE
        if folder not in tried and _is_unedited(_content(path) or b""):
            path.unlink(missing_ok=True)  # It would no longer be kept true.
    return set(files)


def _remove_named_copies(root: Path, sweep: str, placed: set[Path]) -> None:
    """Delete the unedited copies of a user's files that the generated sweep file no longer names.

    Those beside a sweep file that the user wrote or edited stay, since they may be the originals.
    """
    copies = fresh.names(layout.archived_user_files(root, sweep))
    if not copies:
        return
    for folder in layout.sweep_file_folders(root, sweep):
        if any(_is_users_sweep_file(path, sweep) for path in fresh.find(folder, "*.toml")):
            continue
        for path in layout.places_of_named_files(folder):
            _remove_copies(path, copies, placed)


def _remove_copies(path: Path, copies: Collection[str], placed: set[Path]) -> bool:
    """Delete a copy, or those in a folder and the folder if that empties it. Return if it went."""
    if path in placed or path.is_symlink():
        return False
    if path.is_dir():
        removed = [_remove_copies(child, copies, placed) for child in fresh.find(path, "*")]
        if removed and all(removed):
            with suppress(OSError):
                path.rmdir()
                return True
        return False
    content = _content(path) if path.is_file() else None
    if content is None or held_files.digest_of(content) not in copies:
        return False
    path.unlink(missing_ok=True)
    return True


def _is_users_sweep_file(path: Path, sweep: str) -> bool:
    """Tell whether this is a file for the sweep that the user wrote or edited."""
    content = _content(path) or b""
    with suppress(ValueError):
        name = tomllib.loads(content.decode()).get("name", path.stem)
        return name == sweep and not _is_unedited(content)
    return path.name == layout.SWEEP_FILE


def _may_replace(root: Path, sweep: str, path: Path) -> bool:
    """Tell whether writing here stays in the sweep's folder, and loses nothing of a user's."""
    top = layout.sweep(root, sweep)
    above = [folder for folder in path.parents if top in folder.parents]
    if path.is_symlink() or any(folder.is_symlink() or folder.is_file() for folder in above):
        return False
    if (content := _content(path)) is None:
        return not path.exists()
    is_a_copy = layout.archived_user_file(root, sweep, held_files.digest_of(content)).exists()
    return is_a_copy or _is_unedited(content)


def _is_unedited(content: bytes) -> bool:
    first_line, _, body = content.partition(b"\n")
    return first_line == _mark(body)


def _mark(body: bytes) -> bytes:
    """Return a generated sweep file's first line, whose digest of the rest shows any edit."""
    return f"{_MARK}{held_files.digest_of(body)}".encode()


def _content(path: Path) -> bytes | None:
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return path.read_bytes()
    return None
