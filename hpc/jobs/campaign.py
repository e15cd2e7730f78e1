"""A campaign's records, in its sweep's folder.

campaign.json   the question, budget, precision and axes, and the grid that the user laid out
rounds/N.json   the Nth round, as `history.py` explains. Only one process can create it
spent/          each job's hours, with a copy in spent.jsonl, as `spending.py` explains
ending.json     why it ended, if it has
"""

import dataclasses
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from observables.experiment.axes import Axes
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout, records, user_files
from observables.store.manifest import entry_from_dict
from observables.support.errors import UserError

FORMAT = 1
_IF_DAMAGED = "delete it, and submit the sweep's file again with --budget, which keeps all training"

Ending = Literal["precise", "budget", "limits", "cancelled", "decided"]
"""Why a campaign ended. Only stored campaigns have the last."""


@dataclass(frozen=True)
class Campaign:
    """What the user asked of a campaign."""

    budget: float
    """In device-hours."""
    question: Literal["threshold", "transition"]
    asked: tuple[Entry, ...]
    """The entries of the user's sweep file, which give the settings and the first points to try."""
    axes: Axes = Axes()
    precision: float | None = None
    """It ends once the interval of the width's power is within ± this."""


@dataclass(frozen=True)
class Round:
    """One round of a campaign, as it was chosen."""

    entries: tuple[Entry, ...]
    """All the campaign's entries once this round is done, the earlier rounds' included."""
    changes: tuple[str, ...] = ()
    """What the round adds. It is empty if the round only settles entries that are finished."""
    estimate: float = 0
    """The device-hours that the round was expected to take."""
    spent_before: float = 0


def read(root: Path, sweep: str) -> Campaign | None:
    """Return the sweep's campaign, or None for a plain sweep."""

    def build(document: dict[str, Any]) -> Campaign:
        if (version := document["format"]) > FORMAT:
            raise UserError(f"it has format {version}, which needs a newer grokfss")
        asked, axes = _entries(document["asked"]), Axes(*document.get("axes", ()))
        precision = document.get("precision")
        return Campaign(document["budget"], document["question"], asked, axes, precision)

    with suppress(FileNotFoundError):
        return records.read(layout.campaign(root, sweep), build, _IF_DAMAGED)
    return None


def require(root: Path, sweep: str) -> Campaign:
    """Return the campaign of a sweep that is known to be one. Raises `UserError` if it is lost."""
    if stored := read(root, sweep):
        return stored
    raise UserError(
        f"{sweep} is a campaign, but its budget is unknown because {layout.campaign(root, sweep)} "
        "is gone; submit the sweep's file again with --budget, which keeps all training"
    )


def write(root: Path, sweep: str, campaign: Campaign) -> None:
    user_files.copy_into_sweep(root, sweep, [entry.condition for entry in campaign.asked])
    document = {"format": FORMAT, **dataclasses.asdict(campaign)}
    atomic.replace(layout.campaign(root, sweep), json.dumps(document))


def rounds(root: Path, sweep: str) -> dict[int, Round]:
    """Return the campaign's rounds by their numbers, oldest first."""

    def build(document: dict[str, Any]) -> Round:
        entries, changes = _entries(document["entries"]), tuple(document["changes"])
        return Round(entries, changes, document["estimate"], document["spent_before"])

    found = {}
    with fresh.listing_once():
        for path in fresh.find(layout.rounds(root, sweep), "[0-9]*.json"):
            with suppress(FileNotFoundError):  # A purge is at work.
                found[int(path.stem)] = records.read(path, build, _IF_DAMAGED)
    return dict(sorted(found.items()))


def store_rounds(root: Path, sweep: str, numbered: dict[int, Round]) -> None:
    """Store each of these rounds, unless this or another process has stored one of its number."""
    folder = layout.rounds(root, sweep)
    present = fresh.names(folder)
    for number, new in numbered.items():
        if (name := f"{number}.json") not in present:
            with suppress(FileExistsError):
                atomic.create(folder / name, json.dumps(dataclasses.asdict(new)))


def ending(root: Path, sweep: str) -> Ending | None:
    """Return why the campaign has ended, or None if it has not."""
    with suppress(FileNotFoundError):
        return records.read(layout.ending(root, sweep), lambda x: x["ending"], _IF_DAMAGED)
    return None


def end(root: Path, sweep: str, why: Ending) -> None:
    atomic.replace(layout.ending(root, sweep), json.dumps({"ending": why}))


def reopen(root: Path, sweep: str) -> None:
    if fresh.exists(path := layout.ending(root, sweep)):
        path.unlink(missing_ok=True)


def exists(root: Path, sweep: str) -> bool:
    """Whether the sweep is a campaign."""
    return fresh.exists(layout.campaign(root, sweep))


def is_going(root: Path, sweep: str) -> bool:
    """Whether the sweep is a campaign that has not ended."""
    return exists(root, sweep) and not fresh.exists(layout.ending(root, sweep))


def _entries(documents: list[dict[str, Any]]) -> tuple[Entry, ...]:
    return tuple(map(entry_from_dict, documents))
