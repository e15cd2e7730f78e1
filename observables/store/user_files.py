"""The copies of users' code, data and examples that a root keeps. Reading one runs nothing.

Each sweep's folder has the copies that it needs too, so that it is complete without its root.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from observables.experiment import held_files
from observables.experiment.condition import Condition
from observables.store import atomic, fresh, layout, trust
from observables.support.errors import UserError


def store(root: Path, conditions: list[Condition]) -> None:
    """Copy the conditions' own files into the root, and mark them as submitted by this user.

    Only the files that this process holds are copied. The mark on a listing of `files` covers all
    that it lists, because its digest depends on theirs.
    """
    listings = {condition.files for condition in conditions}
    for listing in filter(held_files.is_held, listings):
        for digest in filter(held_files.is_held, held_files.listing(listing).values()):
            _store(root, digest)
    own_files = {digest for condition in conditions for digest in condition.own_files}
    for digest in filter(held_files.is_held, own_files):
        _store(root, digest)
        trust.grant([digest])


def load(root: Path, condition: Condition) -> None:
    """Hold the condition's own files in this process.

    Raises `UserError` if one is gone or was changed.
    """
    for digest in condition.own_files:
        _load(root, digest)
    for digest in held_files.listing(condition.files).values():
        _load(root, digest)


def copy_into_sweep(root: Path, sweep: str, conditions: list[Condition]) -> None:
    """Give a sweep's folder the copies that these conditions need, as far as the root has them."""
    for digest in _needed_by(root, conditions):
        path = layout.archived_user_file(root, sweep, digest)
        if not fresh.exists(path) and (source := find(root, digest)):
            fresh.make_folder(path.parent)
            try:
                os.link(source.resolve(), path)
            except OSError:
                atomic.replace(path, source.read_bytes())


def remove_from_sweep(root: Path, sweep: str, but_for: list[Condition]) -> None:
    """Take the copies that these conditions do not need out of a sweep's folder.

    The root keeps them, because a task or another sweep may have had only this copy.
    """
    folder = layout.archived_user_files(root, sweep)
    if folder.is_symlink():
        return
    needed = _needed_by(root, but_for)
    for path in fresh.find(folder, "[0-9a-f]" * 16):
        if path.name in needed:
            continue
        in_root = layout.user_file(root, path.name)
        with suppress(FileNotFoundError):
            if _is_unchanged(path, path.name) and not _is_unchanged(in_root, path.name):
                atomic.replace(in_root, path.read_bytes())
            path.unlink()


def _needed_by(root: Path, conditions: list[Condition]) -> set[str]:
    digests = {digest for condition in conditions for digest in condition.own_files}
    for files in {condition.files for condition in conditions if condition.files}:
        digests.update(listing(root, files).values())
    return digests


def find(root: Path, digest: str) -> Path | None:
    """Return the path of an unchanged copy: the root's own, or else one in a sweep's folder."""
    if _is_unchanged(path := layout.user_file(root, digest), digest):
        return path
    paths = (layout.archived_user_file(root, sweep, digest) for sweep in layout.sweep_names(root))
    return next((path for path in paths if _is_unchanged(path, digest)), None)


def read(root: Path, digest: str) -> bytes | None:
    """Return a copy's content, or None if it is lost. It is not held, so `store` marks nothing."""
    return path.read_bytes() if (path := find(root, digest)) else None


def listing(root: Path, digest: str) -> dict[str, str]:
    """Return the digest of each file in a stored listing, by name. A lost one lists nothing."""
    return json.loads(read(root, digest) or "{}")


def place_of(root: Path, digest: str) -> Path:
    """Return the path at which a message says that a copy is, or should be."""
    return find(root, digest) or layout.user_file(root, digest)


def _is_unchanged(path: Path, digest: str) -> bool:
    if not fresh.exists(path) or not path.is_file():
        return False
    return held_files.digest_of(path.read_bytes()) == digest


def _store(root: Path, digest: str) -> None:
    path = layout.user_file(root, digest)
    content = held_files.held(digest)
    if not fresh.exists(path) or path.read_bytes() != content:
        atomic.replace(path, content)


def _load(root: Path, digest: str) -> None:
    if held_files.is_held(digest):
        return
    content = read(root, digest) or b""
    if held_files.hold(content) != digest:
        path = layout.user_file(root, digest)
        raise UserError(f"{path} is gone or was changed; submit the sweep's file again")


def runnable(condition: Condition) -> list[str]:
    """Return the digests of what training the condition runs: its code, and its listing of `files`.

    A user's task is not among them, because training reads its stored examples.
    """
    digests = [pointer.digest for pointer in condition.pointers]
    return [*digests, condition.files] if digests and condition.files else digests


def untrusted(condition: Condition) -> list[str]:
    return [digest for digest in runnable(condition) if not trust.is_granted(digest)]


def check_trusted(root: Path, conditions: Iterable[Condition]) -> None:
    """Raise `UserError` if training these conditions would run code that is not trusted."""
    names: dict[str, str] = {}
    for condition in conditions:
        files = {pointer.digest: pointer.file for pointer in condition.pointers}
        for digest in runnable(condition):
            names[digest] = files.get(digest, "the list of its `files`")
    lines = [
        f"    {json.dumps(name)} is in {place_of(root, digest)}"
        for digest, name in names.items()
        if not trust.is_granted(digest)
    ]
    if lines:
        places = "\n".join(lines)
        raise UserError(
            f"training this would run code that you did not submit:\n{places}\n"
            "Read it, and to run it add --trust-code to hpc.resume or hpc.submit"
        )
