"""The records that make a sweep a campaign. Everything else about one is in `hpc.campaign`.

campaign.json   the question, budget, precision and axes, and the grid that the user laid out
ending.json     why it ended, if it has
"""

import dataclasses
import json
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

from observables.experiment.axes import Axes
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout, records, user_files
from observables.store.manifest import entry_from_dict
from observables.support.errors import UserError

FORMAT = 1
IF_DAMAGED = "delete it, and submit the sweep's file again with --budget, which keeps all training"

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


def read(root: Path, sweep: str) -> Campaign | None:
    """Return the sweep's campaign, or None for a plain sweep."""

    def build(document: dict[str, Any]) -> Campaign:
        if (version := document["format"]) > FORMAT:
            raise UserError(f"it has format {version}, which needs a newer grokfss")
        asked = tuple(map(entry_from_dict, document["asked"]))
        axes = Axes(*document.get("axes", ()))
        precision = document.get("precision")
        return Campaign(document["budget"], document["question"], asked, axes, precision)

    with suppress(FileNotFoundError):
        return records.read(layout.campaign(root, sweep), build, IF_DAMAGED)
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


def ending(root: Path, sweep: str) -> Ending | None:
    """Return why the campaign has ended, or None if it has not."""
    with suppress(FileNotFoundError):
        return records.read(layout.ending(root, sweep), itemgetter("ending"), IF_DAMAGED)
    return None


def end(root: Path, sweep: str, why: Ending) -> None:
    atomic.replace(layout.ending(root, sweep), json.dumps({"ending": why}))


def reopen(root: Path, sweep: str) -> None:
    path = layout.ending(root, sweep)
    if fresh.exists(path):
        path.unlink(missing_ok=True)


def exists(root: Path, sweep: str) -> bool:
    """Whether the sweep is a campaign."""
    return fresh.exists(layout.campaign(root, sweep))


def is_going(root: Path, sweep: str) -> bool:
    """Whether the sweep is a campaign that has not ended."""
    return exists(root, sweep) and not fresh.exists(layout.ending(root, sweep))
