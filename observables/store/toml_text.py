"""Writing a sweep file's document as TOML.

No other module imports tomlkit, which training can therefore do without.
"""

import textwrap
from collections.abc import Iterable
from typing import Any

import tomlkit

_LIST_WIDTH = 80
_INDENT = "    "


def dumps(document: dict[str, Any], comments: Iterable[str] = ()) -> str:
    """Return the text of a sweep file, which begins with a line for each comment."""
    heading = "".join(f"# {comment}\n" for comment in comments)
    return heading + tomlkit.dumps(_with_wrapped_lists(document))


def _with_wrapped_lists(value: Any) -> Any:
    """Spread long lists over lines. Numbers fill them, so that a grid can be read at a glance."""
    if isinstance(value, dict):
        return {key: _with_wrapped_lists(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    if value and all(isinstance(item, dict) for item in value):
        return [_with_wrapped_lists(table) for table in value]
    array = tomlkit.item(list(value))
    if len(array.as_string()) <= _LIST_WIDTH:
        return array
    if not all(isinstance(item, int | float) for item in value):
        return array.multiline(True)
    numbers = array.as_string().strip("[]") + ","
    rows = textwrap.indent(textwrap.fill(numbers, _LIST_WIDTH, break_on_hyphens=False), _INDENT)
    return tomlkit.array(f"[\n{rows}\n]")
