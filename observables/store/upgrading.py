"""Bringing a sweep's folder from an earlier release to the present layout.

Such a folder holds the plan, and the hosts and paths of attempts. Those belong in the root's
`_private/`, so that the folder can be published. Readers accept both layouts. A command that writes
to a sweep calls `upgrade` first, because a plan in the former place would hide a newer one.
"""

from contextlib import suppress
from pathlib import Path

from observables.store import atomic, fresh, kept_results, layout


def upgrade(root: Path, sweep: str) -> None:
    """Move all that names hosts or paths out of the sweep's folder. If nothing does, only read."""
    _move_plan(root, sweep)
    _move_hosts(root, sweep)


def _move_plan(root: Path, sweep: str) -> None:
    former = layout.former_plan(root, sweep)
    with suppress(FileNotFoundError):
        atomic.replace(layout.plan(root, sweep), fresh.read_bytes(former))
        former.unlink()


def _move_hosts(root: Path, sweep: str) -> None:
    """Store the summaries again, which sets their hosts apart. Damaged ones are left alone."""
    with suppress(FileNotFoundError):
        if b'"host": "' not in fresh.read_bytes(layout.summaries(root, sweep)):
            return
        _, damage = kept_results.read_with_damage(root, sweep)
        if not damage:
            kept_results.add(root, sweep, {})
