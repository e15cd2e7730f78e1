"""Writing a sweep file's document as TOML, laid out as a person would lay it out.

The usual libraries put each item of a list on a line of its own, which makes a grid unreadable.
"""

import json
import re
import textwrap
from typing import Any

_WIDTH = 100


def dumps(document: dict[str, Any]) -> str:
    """Return the text of a sweep file. Its tables get headings, and what they hold is inline."""
    return "\n".join(_lines(document, "")) + "\n"


def _lines(document: dict[str, Any], prefix: str) -> list[str]:
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    lines = [_line(_key(k), x) for k, x in document.items() if k not in (*tables, "grids")]
    for name, table in tables.items():
        if name != "variants":
            lines += ["", f"[{prefix}{name}]", *(_line(_key(k), x) for k, x in table.items())]
            continue
        for variant, changes in table.items():
            lines += ["", f"[{prefix}variants.{_key(variant)}]"]
            for key, value in changes.items():
                if isinstance(value, dict):
                    lines += [_line(f"{key}.{_key(k)}", x) for k, x in value.items()]
                else:
                    lines.append(_line(key, value))
    for grid in document.get("grids", ()):
        lines += ["", "[[grids]]", *_lines(grid, "grids.")]
    return lines


def _line(key: str, value: Any) -> str:
    line = f"{key} = {_value(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list | tuple):
        return line
    if all(isinstance(item, int | float) for item in value):
        rows = textwrap.wrap(_value(value)[1:-1] + ",", _WIDTH - 4, break_on_hyphens=False)
    else:
        rows = [f"{_value(item)}," for item in value]
    return "\n".join([f"{key} = [", *(f"    {row}" for row in rows), "]"])


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(x)}" for k, x in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return repr(float(value))
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
