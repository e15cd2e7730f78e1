"""A campaign's rounds, which its sweep's folder holds as `rounds/N.json`.

Only one process can create the Nth, and it never changes. `history.py` says what the rounds mean.
"""

import dataclasses
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpc.sweeps.campaign_record import IF_DAMAGED
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout, records
from observables.store.manifest import entry_from_dict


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


def read_rounds(root: Path, sweep: str) -> dict[int, Round]:
    """Return the campaign's rounds by their numbers, oldest first."""

    def build(document: dict[str, Any]) -> Round:
        entries = tuple(map(entry_from_dict, document["entries"]))
        changes = tuple(document["changes"])
        return Round(entries, changes, document["estimate"], document["spent_before"])

    found = {}
    with fresh.listing_once():
        for path in fresh.find(layout.rounds(root, sweep), "[0-9]*.json"):
            with suppress(FileNotFoundError):  # A purge is at work.
                found[int(path.stem)] = records.read(path, build, IF_DAMAGED)
    return dict(sorted(found.items()))


def store_rounds(root: Path, sweep: str, numbered: dict[int, Round]) -> None:
    """Store each of these rounds, unless this or another process has stored one of its number."""
    folder = layout.rounds(root, sweep)
    present = fresh.names(folder)
    for number, new in numbered.items():
        name = f"{number}.json"
        if name not in present:
            with suppress(FileExistsError):
                atomic.create(folder / name, json.dumps(dataclasses.asdict(new)))
