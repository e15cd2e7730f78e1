"""Naming, holding and running a user's own learning tasks, networks and observables.

A condition names a user's file by the digest of its content. Before the code can run, a process
must `hold` that content, which it reads from beside a sweep file or from a root.
"""

import hashlib
import linecache
import re
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from observables.support.errors import UserError, summary

_HELD: dict[str, bytes] = {}


class UserCodeError(UserError):
    """An error in a user's code. No other backend or node would mend it, so it is not retried."""


class Pointer(NamedTuple):
    """The name of a function or class in a user's file.

    A user writes FILE.py:NAME. Once the file has been read, it becomes FILE.py:NAME@DIGEST.
    """

    file: str
    name: str
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "Pointer":
        parts = re.fullmatch(r"(.+\.py):([A-Za-z_][A-Za-z0-9_]{0,59})(?:@([0-9a-f]{16}))?", text)
        if not parts:
            raise UserError(f"{text!r} is not of the form FILE.py:NAME")
        return cls(parts[1], parts[2], parts[3] or "")

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" + (f"@{self.digest}" if self.digest else "")


def is_pointer(text: str) -> bool:
    return ":" in text


def hold(content: bytes) -> str:
    """Keep a file's content in this process, and return the digest by which `held` finds it."""
    digest = hashlib.sha256(content).hexdigest()[:16]
    _HELD[digest] = content
    return digest


def held(digest: str) -> bytes:
    return _HELD[digest]


def is_held(digest: str) -> bool:
    return digest in _HELD


def fetch(pointer: Pointer) -> Any:
    """Return the function or class that a pointer names, running its file the first time.

    Raises `UserCodeError` if the file fails or does not define that name.
    """
    with blamed(pointer, "on loading"):
        module = _module(pointer.file, pointer.digest)
    if not callable(definition := getattr(module, pointer.name, None)):
        defined = [
            k for k, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__
        ]
        raise UserCodeError(
            f"{pointer.file} defines no function or class {pointer.name}; it has: "
            f"{', '.join(defined) or 'none'}"
        )
    return definition


@contextmanager
def blamed(pointer: Pointer, when: str) -> Iterator[None]:
    """Turn an error in the block into a `UserCodeError` that quotes the user's failing line.

    `when` says what was being done, as in "on loading".
    """
    try:
        yield
    except (UserCodeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [(each.lineno, each.line) for each in frames if each.filename == pointer.file]
        if isinstance(error, SyntaxError):
            lines.append((error.lineno, error.text))
        place, code = f"{pointer.file}:{pointer.name}", ""
        if lines:
            number, text = lines[-1]
            place, code = f"{pointer.file}, line {number}", f"\n    {(text or '').strip()}"
        alone = "\nOnly this file travels with a sweep, so it cannot import its neighbours."
        hint = alone if isinstance(error, ModuleNotFoundError) else ""
        raise UserCodeError(f"{place}, {when}: {summary(error)}{code}{hint}") from error


@cache
def _module(file: str, digest: str) -> types.ModuleType:
    module, source = types.ModuleType(f"grokfss_user_{digest}"), held(digest)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    # Tracebacks then quote the file as it was submitted, not as it is now.
    linecache.cache[file] = (
        len(source),
        None,
        source.decode(errors="replace").splitlines(True),
        file,
    )
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module
