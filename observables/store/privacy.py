"""Keeping host names and paths out of a sweep's folder. They lie in the root's `_private/`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from observables.store import atomic, fresh, layout

_WORD_WITH_A_SLASH = re.compile(r"""[^\s'"(),;]*/[^\s'"(),;]*(?<![.:])""")


def public_provenance(attempts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a condition's attempts without their hosts, and without the paths in warnings."""
    return [_public_attempt(each) for each in attempts]


def _public_attempt(attempt: dict[str, Any]) -> dict[str, Any]:
    warnings = [_WORD_WITH_A_SLASH.sub("<path>", text) for text in attempt.get("warnings", ())]
    if host := attempt.get("host"):
        names = "|".join(map(re.escape, (host, host.partition(".")[0])))
        warnings = [re.sub(rf"\b({names})\b", "<host>", text) for text in warnings]
    return attempt | {"host": None, "warnings": warnings}


def move_plan_out(root: Path, sweep: str) -> None:
    """Move a plan that an earlier release put in the sweep's folder to its present place."""
    with suppress(FileNotFoundError):
        atomic.replace(layout.plan(root, sweep), fresh.read_bytes(layout.former_plan(root, sweep)))
        layout.former_plan(root, sweep).unlink()
