"""The flags `--set KEY=VALUE` and `--name`, which change a sweep file's document as it is read."""

import copy
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from observables.experiment.condition import Condition
from observables.experiment.settings import SECTIONS
from observables.store import manifest
from observables.support.errors import UserError

Table = dict[str, Any]
Key = tuple[str, ...]
"""The parts of a dotted key, as in `("training", "learning_rate")`."""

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
                document["scan"] = _flat_scan(document) | {".".join(key[1:]): value}
            else:
                _set_sweep_key(document, key, value)
        return document if self.name is None else document | {"name": self.name}


def parse(texts: Sequence[str], name: str | None = None) -> Changes:
    """Read the arguments of `--set` and `--name`. Raises `UserError` if one is malformed."""
    assignments: list[tuple[Key, Any]] = []
    for text in texts:
        typed_key, _, typed_value = (part.strip() for part in text.partition("="))
        if not (typed_key and typed_value):
            raise UserError(
                f"--set {text}: write KEY=VALUE as one word, as in training.learning_rate=1e-3"
            )
        if (key := _key(typed_key)) == ("name",):
            name = typed_value.strip("\"'") if name is None else name
        else:
            assignments += _one_by_one(key, _value(typed_value, text))
    return Changes(tuple(assignments), None if name is None else manifest.check_name(name))


def _key(text: str) -> Key:
    """Split a dotted key. It is put in lower case, but for a variant's or an option's name."""
    parts = [part.strip() for part in re.sub("[\"']", "", text).split(".")]
    if not all(parts):
        raise UserError(f"--set: {text!r} is no key; write it as in training.learning_rate")
    key: Key = ()
    for part in parts:
        keeps_case = key == ("variants",) or "options" in key[1:]
        key += (part if keeps_case else part.lower(),)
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
        return [_value(each.strip(), argument) for each in text[1:-1].split(",")]
    raise UserError(
        f"--set {argument}: the value is not TOML. Write a number, a word, true, false or a list "
        "such as [0.9,0.98], and put the whole argument in single quotes if it has spaces"
    )


def _one_by_one(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    """Turn a table that is given for a whole section into an assignment for each setting."""
    if len(key) == 1 and key[0] in SECTIONS and isinstance(value, dict):
        yield from (((key[0], name.lower()), each) for name, each in value.items())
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
        scan, path = _flat_scan(document), ".".join(key)
        document["scan"] = {k: x for k, x in scan.items() if not f"{k}.".startswith(f"{path}.")}


def _set_sweep_key(document: Table, key: Key, value: Any) -> None:
    """Set a top-level key or a part of one, in place of any variant's own.

    The sweep is left with exactly one list of sizes.
    """
    for variant in _variants(document) if len(key) == 1 else ():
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
    tables = document.get("variants")
    return [x for x in tables.values() if isinstance(x, dict)] if isinstance(tables, dict) else []


def _put(table: Table, key: Key, value: Any) -> None:
    for depth, part in enumerate(key[:-1], start=1):
        if not isinstance(table := table.setdefault(part, {}), dict):
            parent = ".".join(key[:depth])
            raise UserError(
                f"{parent} is no table, so it has no {key[depth]!r}; set {parent} itself"
            )
    table[key[-1]] = copy.deepcopy(value)


def _flat_scan(document: Table) -> Table:
    """Return `[scan]` by dotted paths, whether or not the file has quoted them."""

    def leaves(table: Table, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in table.items():
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{name}.")
            else:
                yield prefix + name, value

    scan = document.get("scan")
    return dict(leaves(scan, "")) if isinstance(scan, dict) else {}
