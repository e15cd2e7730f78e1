"""Putting what a user wrote into lower case, as it is read, so that no later code has to.

Case matters only in the user's own names: those of the sweep, its variants, its files and its
code, and the options of a class with their values.
"""

import itertools
from collections.abc import Callable
from typing import Any

from observables.experiment.pointers import is_pointer
from observables.support.errors import UserError

Table = dict[str, Any]
Key = tuple[str, ...]
"""The parts of a dotted key, as in `("training", "learning_rate")`."""


def is_word_of_sweep(key: Key, text: str) -> bool:
    """Whether this text of a sweep file is one of our own words, and not a user's name."""
    return key not in (("name",), ("files",)) and not is_pointer(text)


def fold_key(parts: Key, above: Key = ()) -> Key:
    """Return the parts of a key that stands in the table `above`, in lower case."""
    key = above
    for part in parts:
        is_users = key == ("variants",) or _is_in_options(key)
        key += (part if is_users else part.lower(),)
    return key[len(above) :]


def fold(
    value: Any,
    source: str,
    key: Key = (),
    is_word: Callable[[Key, str], bool] = is_word_of_sweep,
) -> Any:
    """Return a document, or its value at `key`, with all keys and our own words in lower case.

    Raises `UserError`, which names the `source`, if two keys differ in case alone.
    """
    if _is_in_options(key):
        return value
    if isinstance(value, str):
        return value.lower() if is_word(key, value) else value
    if isinstance(value, list):
        key_of_items = () if key == ("grids",) else key  # A grid is like a whole file.
        return [fold(item, source, key_of_items, is_word) for item in value]
    if not isinstance(value, dict):
        return value
    folded: Table = {}
    for written, item in value.items():
        # A key in quotation marks may be a dotted path, but a variant's name may hold dots too.
        written_parts = [written] if key == ("variants",) else written.split(".")
        parts = fold_key(tuple(written_parts), above=key)
        name = ".".join(parts)
        if name in folded:
            raise UserError(f"{source} has the key {name!r} twice, in different letter case")
        folded[name] = fold(item, source, key + parts, is_word)
    return folded


def _is_in_options(key: Key) -> bool:
    return not {("model", "options"), ("training", "options")}.isdisjoint(itertools.pairwise(key))
