"""Reading the small JSON records of a root."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from observables.support.errors import UserError

T = TypeVar("T")


def read(path: Path, build: Callable[[Any], T], cure: str) -> T:
    """`build` makes the result from the document. `cure` says what to do if it is damaged."""
    try:
        return build(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read {path} ({error}); {cure}") from error
