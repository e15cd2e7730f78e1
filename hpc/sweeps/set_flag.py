"""The flags `--set KEY=VALUE` and `--name`, which change a sweep file's document as it is read."""

import copy
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hpc.sweeps import letter_case, sweep_file
from hpc.sweeps.letter_case import Key, Table
from observables.experiment.condition import Condition
from observables.experiment.settings import SECTIONS
from observables.store import manifest
from observables.support.errors import UserError

_BARE_WORD = re.compile(r"""[^\s\[\]{}"',=]+""")


@dataclass(frozen=True)
class Changes:
    """What the command line changes in a sweep."""

    assignments: tuple[tuple[Key, Any], ...] = ()
    """Each key that is set, with its value, in the order given."""
    name: str | None = None

    def applied_to(self, document: Table) -> Table:
        """Return a changed copy of a sweep file's document. Its values are not yet checked."""
        document = copy.deepcopy(document)
        for key, value in self.assignments:
            if key[0] in SECTIONS and key[1:]:
                _set_setting(document, key, value)
            elif key[0] == "scan" and key[1:]:
                path = ".".join(key[1:])
                document["scan"] = _scan_of(document) | {path: value}
            else:
                _set_sweep_key(document, key, value)
        return document if self.name is None else document | {"name": self.name}


def parse(texts: Sequence[str], name: str | None = None) -> Changes:
    """Read the arguments of `--set` and `--name`. Raises `UserError` if one is malformed."""
    assignments: list[tuple[Key, Any]] = []
    for text in texts:
        typed_key, _, typed_value = text.partition("=")
        typed_key = typed_key.strip()
        typed_value = typed_value.strip()
        if not (typed_key and typed_value):
            raise UserError(
                f"--set {text}: write KEY=VALUE as one word, as in training.learning_rate=1e-3"
            )
        key = _key(typed_key)
        if key != ("name",):
            value = letter_case.fold(_value(typed_value, text), f"--set {text}", key)
            assignments += _one_by_one(key, value)
        elif name is None:
            name = typed_value.strip("\"'")
    if name is not None:
        manifest.check_name(name)
    return Changes(tuple(assignments), name)


def _key(text: str) -> Key:
    """Split a dotted key. Raises `UserError` if it is a setting without its section."""
    parts = [part.strip() for part in re.sub("[\"']", "", text).split(".")]
    if not all(parts):
        raise UserError(f"--set: {text!r} is no key; write it as in training.learning_rate")
    key = letter_case.fold_key(tuple(parts))
    if key[0] not in SECTIONS and len(key) == 1:
        for section in SECTIONS:
            if section != "start" and key[0] in getattr(Condition, section).__dataclass_fields__:
                also = ", or seeds for their number" if key == ("seed",) else ""
                raise UserError(
                    f"--set {text}: a setting needs its section; write {section}.{key[0]}{also}"
                )
    return key


def _value(text: str, argument: str) -> Any:
    """Read a TOML value. A bare word is a string, in a list too, since a shell removes quotes."""
    with suppress(tomllib.TOMLDecodeError):
        if len(document := tomllib.loads(f"value = {text}")) == 1:
            return document["value"]
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if _BARE_WORD.fullmatch(text):
        with suppress(ValueError):
            return float(text)  # TOML has no .5 or 5.
        return text
    if text.startswith("[") and text.endswith("]"):
        return [_value(item.strip(), argument) for item in text[1:-1].split(",")]
    raise UserError(
        f"--set {argument}: the value is not TOML. Write a number, a word, true, false or a list "
        "such as [0.9,0.98], and put the whole argument in single quotes if it has spaces"
    )


def _one_by_one(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    """Turn a table that is given for a whole section into an assignment for each setting."""
    if len(key) == 1 and key[0] in SECTIONS and isinstance(value, dict):
        for name, setting in value.items():
            yield (key[0], name), setting
    else:
        yield key, value


def _set_setting(document: Table, key: Key, value: Any) -> None:
    """Give a setting this value in its section and in every variant, and stop scanning it."""
    _put(document, key, value)
    for variant in _variants(document):
        section = variant.get(key[0])
        if isinstance(section, dict) and key[1] in section:
            _put(variant, key, value)
    if isinstance(document.get("scan"), dict):
        document["scan"] = {
            path: values
            for path, values in _scan_of(document).items()
            if not sweep_file.lies_within(path, ".".join(key))
        }


def _set_sweep_key(document: Table, key: Key, value: Any) -> None:
    """Set a top-level key or a part of one, in place of any variant's own.

    The sweep is left with exactly one list of sizes.
    """
    if len(key) == 1:
        for variant in _variants(document):
            variant.pop(key[0], None)
    if key in (("primes",), ("sizes",)):
        document.pop("primes", None)
        document.pop("sizes", None)
    by_size = document.get("fractions")
    gives_the_sizes = isinstance(by_size, dict) and not document.keys() & {"primes", "sizes"}
    if key == ("fractions",) and gives_the_sizes and not isinstance(value, dict):
        document["sizes"] = [int(size) for size in by_size or () if size.isdecimal()]
    _put(document, key, value)


def _variants(document: Table) -> list[Table]:
    variants = document.get("variants")
    if not isinstance(variants, dict):
        return []
    return [variant for variant in variants.values() if isinstance(variant, dict)]


def _scan_of(document: Table) -> Table:
    scan = document.get("scan")
    return sweep_file.by_dotted_paths(scan) if isinstance(scan, dict) else {}


def _put(table: Table, key: Key, value: Any) -> None:
    for depth, part in enumerate(key[:-1], start=1):
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            parent = ".".join(key[:depth])
            raise UserError(
                f"{parent} is no table, so it has no {key[depth]!r}; set {parent} itself"
            )
    table[key[-1]] = copy.deepcopy(value)
