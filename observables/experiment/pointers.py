"""How a setting names a user's own function or class."""

import re
from typing import NamedTuple

from observables.support.errors import UserError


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
    """Tell whether a setting's value is meant as FILE.py:NAME, and not as a built-in name."""
    return ":" in text
