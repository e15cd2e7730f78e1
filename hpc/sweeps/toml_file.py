"""Reading a TOML file, the user's or a packaged one, into a checked dataclass."""

import dataclasses
import functools
import json
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from observables.support.errors import UserError

T = TypeVar("T")

MAX_BYTES = 1_000_000


def packaged_names(package: str) -> list[str]:
    names = (file.name for file in resources.files(package).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def read(name_or_path: str, package: str, noun: str) -> dict[str, Any]:
    """Read the file that `package` holds under this name, or else the one at this path."""
    names = packaged_names(package)
    if name_or_path.lower() in names:
        file = resources.files(package) / f"{name_or_path.lower()}.toml"
    elif not (file := Path(name_or_path)).is_file():
        raise UserError(
            f"{name_or_path!r} is neither a {noun} file nor a packaged one: {', '.join(names)}"
        )
    elif file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of 1 MB for a {noun} file")
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{name_or_path} is not valid TOML in UTF-8: {error}") from error
    if not document:  # The defaults alone would queue hours of work that nobody asked for.
        raise UserError(f"{name_or_path} is empty; a {noun} file needs at least one key")
    return document


def validate(kind: type[T], values: dict[str, Any], where: str = "") -> T:
    """Build the dataclass `kind`, naming every unknown key and wrong value."""
    adapter = _validator(cast(Any, kind))
    try:
        # Strict JSON mode takes a list for a tuple and 1 for 1.0, but not true or "8" for 8.
        return cast(T, adapter.validate_json(json.dumps(values, default=str), strict=True))
    except ValidationError as error:
        problems = [_explain(kind, problem) for problem in error.errors()[:5]]
        raise UserError(where + "; ".join(problems)) from error


@functools.cache
def _validator(kind: Any) -> TypeAdapter[Any]:
    """Return a dataclass's validator, which is slow to build."""
    return TypeAdapter(kind)


def _explain(kind: Any, problem: Any) -> str:
    """Put one of pydantic's validation errors in a user's words."""
    # A union's members, as in int | float, are part of the place too.
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key = ".".join(name for name in names if name not in ("int", "float"))
    if problem["type"] == "unexpected_keyword_argument":
        valid = ", ".join(field.name for field in dataclasses.fields(kind))
        return f"unknown key {key!r} (the keys are: {valid})"
    if problem["type"] == "missing":
        return f"{key} is missing or too short"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"{key} = {problem['input']!r}: {problem['msg']}"
