"""Compiled code that a root's tasks hand on to each other, as one archive per kind of device.

Many clusters give each job an empty /tmp, so every task would compile for minutes. A cache on the
shared file system is no cure: it is thousands of small files, and torch locks them with `flock`.
"""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from model.backends import toolchain
from observables.experiment import held_files
from observables.store import atomic, fresh, layout, trust


def key(*parts: object) -> str:
    """Return a file name that is equal only for the same version of torch and the same parts."""
    return hashlib.sha256(repr((str(torch.__version__), *parts)).encode()).hexdigest()[:16]


@cache
def replace_if_unfit() -> list[str]:
    """Use the temporary folder if the named cache cannot be used. Returns warnings about it."""
    named = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    fault = toolchain.unfit_cache(Path(named)) if named else ""
    if not fault:
        return []
    spare = f"{tempfile.gettempdir()}/torchinductor_{os.getuid()}"
    _use(Path(spare))
    return [f"compiling in {spare}, since {fault}"]


def _use(folder: Path) -> None:
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=str(folder), TRITON_CACHE_DIR=str(folder / "triton"))


@contextmanager
def shared(root: Path, device_name: str) -> Iterator[None]:
    """Compile in a cache that starts from the root's archive, and store whatever was added.

    The cache only saves time, so no trouble with the archive stops a task. It is code, so only an
    archive that this user's own tasks have packed is used.
    """
    # A worker that takes several conditions is in its own folder already.
    usual = os.environ["TORCHINDUCTOR_CACHE_DIR"].partition(f"/{key(device_name)}-")[0]
    # Triton's cache names its own files by their full paths.
    archive = layout.kernels(root) / f"{key(device_name)}-{key(usual, sys.version)}.zip"
    folder = Path(usual, archive.stem)
    if not folder.exists():
        with suppress(OSError, shutil.ReadError), _scratch(usual) as scratch:
            content = fresh.read_bytes(archive)
            if trust.is_granted(held_files.digest_of(content)):
                Path(scratch, archive.name).write_bytes(content)
                shutil.unpack_archive(Path(scratch, archive.name), Path(scratch, "cache"))
                Path(scratch, "cache").rename(folder)
    _use(folder)
    before = set(folder.rglob("*"))
    yield
    is_new = set(folder.rglob("*")) != before or (before and not archive.exists())
    if is_new and root.exists():
        with suppress(OSError), _scratch(usual) as scratch:
            packed = shutil.make_archive(f"{scratch}/cache", "zip", folder)
            content = Path(packed).read_bytes()
            trust.grant([held_files.digest_of(content)])
            atomic.replace(archive, content)


def withdraw(root: Path, device_name: str) -> None:
    """Delete the root's archives for this device, because they may be spreading broken code.

    It is called when a backend works in an empty cache, after failing in the shared one.
    """
    with suppress(OSError):
        for archive in layout.kernels(root).glob(f"{key(device_name)}-*.zip"):
            archive.unlink()


def _scratch(parent: str) -> tempfile.TemporaryDirectory[str]:
    Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent)
