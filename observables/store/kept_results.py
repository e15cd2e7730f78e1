"""Reading and writing the summaries of finished conditions that a sweep's folder keeps.

A summary saves reading the condition's file again, and it outlives that file. A sweep's folder may
be published, so the hosts and paths of attempts are kept apart from it, in the root's `_private/`.
"""

import csv
import io
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from observables.column_names import CAMPAIGN, START, TIMES
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import atomic, fresh, layout, records

Summary = dict[str, Any]
"""One finished condition's `seeds`, `curves` and `provenance`, and the `stamp` of its file."""

_OF_THE_SWEEP = ("sweep", "variant", "complete")
_OF_THE_CONDITION = ("operation", "p", "fraction", "weight_decay", "settings")
"""These two name the columns of a seed table that say nothing about the seed itself."""
_WORD_WITH_A_SLASH = re.compile(r"""[^\s'"(),;]*/[^\s'"(),;]*(?<![.:])""")
_COLUMN_TYPES = {"phase": str} | dict.fromkeys(("seed", "steps", *TIMES), int)
"""The seed table's columns that do not hold floats."""


def read(root: Path, sweep: str) -> dict[str, Summary]:
    """Return a sweep's summaries by key. For those that are lost, recover its seed table's rows."""
    summaries, _ = read_with_damage(root, sweep)
    return summaries


def read_with_damage(root: Path, sweep: str) -> tuple[dict[str, Summary], str]:
    """Return what `read` does, and what is wrong with the stored summaries, if anything is."""
    stored: dict[str, Summary] = {}
    damage = ""
    try:
        document = json.loads(fresh.read_bytes(layout.summaries(root, sweep)))
        stored, damage = _valid_of(document)
        stored = _with_private(root, sweep, stored)
        if not damage:
            return stored, ""
    except FileNotFoundError:
        pass
    except records.DAMAGE as error:
        damage = str(error)
    with suppress(FileNotFoundError, csv.Error, *records.DAMAGE):
        recovered, _ = _valid_of(_from_seed_table(layout.table(root, sweep, "seeds")))
        stored = recovered | stored
    return stored, damage


def add(root: Path, sweep: str, summaries: dict[str, Summary]) -> None:
    """Add summaries to those that a sweep keeps. None takes the place of one that holds more.

    Their hosts and paths are kept outside the sweep's folder.
    """
    path = layout.summaries(root, sweep)

    def revised() -> str:
        kept, damage = read_with_damage(root, sweep)
        if damage:  # Somebody may yet mend it by hand.
            content = path.read_bytes()
            atomic.replace(layout.damaged_summaries(root, sweep, content), content)
        for key, summary in summaries.items():
            if may_replace(summary, kept.get(key)):
                kept[key] = kept.get(key, {}) | summary
        whole = {key: summary["provenance"] for key, summary in kept.items()}
        atomic.replace(layout.private_provenance(root, sweep), json.dumps(whole))
        public = {
            key: summary | {"provenance": public_provenance(whole[key])}
            for key, summary in kept.items()
        }
        return json.dumps(public)

    records.update(path, revised)


def may_replace(new: Summary, kept: Summary | None) -> bool:
    """Tell whether a summary holds no less than the kept one. One from a table has no curves."""
    if kept is None:
        return True
    if len(new["seeds"]) != len(kept["seeds"]):
        return len(new["seeds"]) > len(kept["seeds"])
    return bool(new["curves"]) or not kept["curves"]


def public_provenance(attempts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a condition's attempts without their hosts, and without the paths in warnings."""
    return [_public_attempt(attempt) for attempt in attempts]


def _public_attempt(attempt: dict[str, Any]) -> dict[str, Any]:
    warnings = [_WORD_WITH_A_SLASH.sub("<path>", text) for text in attempt.get("warnings", ())]
    if host := attempt.get("host"):
        short_name, _, _ = host.partition(".")
        either_name = rf"\b({re.escape(host)}|{re.escape(short_name)})\b"
        warnings = [re.sub(either_name, "<host>", text) for text in warnings]
    return attempt | {"host": None, "warnings": warnings}


def _valid_of(document: dict[str, Any]) -> tuple[dict[str, Summary], str]:
    """Return the summaries that tables can be built from, and what is wrong with another."""
    valid = {}
    damage = ""
    for key, summary in document.items():
        try:
            _check(summary)
            valid[key] = summary
        except records.DAMAGE as error:
            damage = f"{key}: {error}"
    return valid, damage


def _check(summary: Summary) -> None:
    rows = summary["seeds"]
    values = [value for row in rows for name, value in row.items() if name != "phase"]
    records.check(
        stamp=isinstance(summary["stamp"], list | None),
        seeds=bool(rows) and records.are_numbers(value for value in values if value is not None),
        seed=[row["seed"] for row in rows] == list(range(len(rows))),
        steps=all(type(row["steps"]) is int for row in rows),
        times=all(isinstance(row.get(name), int | None) for row in rows for name in TIMES),
        phase=all(isinstance(row["phase"], str) for row in rows),
        curves=_is_table(summary["curves"]),
        single_seeds=_is_table(summary.get("single_seeds", {})),
        provenance=all(map(_is_attempt, summary["provenance"])),
    )


def _is_table(columns: dict[str, list[float]]) -> bool:
    lengths = set(map(len, columns.values()))
    return len(lengths) <= 1 and all(map(records.are_numbers, columns.values()))


def _is_attempt(attempt: dict[str, Any]) -> bool:
    return (
        attempt.keys() >= {"date", "first_step"}
        and ("kernels" in attempt or "compiled" in attempt)
        and records.are_numbers([attempt["seconds"]])
        and isinstance(attempt.get("host"), str | None)
        and all(isinstance(text, str) for text in attempt.get("warnings", ()))
    )


def _with_private(root: Path, sweep: str, stored: dict[str, Summary]) -> dict[str, Summary]:
    """Put back the hosts and paths, where this root has them for the very same attempts."""
    summaries = dict(stored)
    with suppress(OSError, *records.DAMAGE):
        private = dict(json.loads(fresh.read_bytes(layout.private_provenance(root, sweep))))
        for key in private.keys() & summaries.keys():
            if public_provenance(private[key]) == summaries[key]["provenance"]:
                summaries[key] = summaries[key] | {"provenance": private[key]}
    return summaries


def covers(summary: Summary | None, entry: Entry) -> bool:
    """Tell whether there is a summary, and it has all the seeds that the entry asks for."""
    return summary is not None and len(summary["seeds"]) >= entry.seeds


def find(root: Path, entries: Iterable[Entry]) -> dict[str, Summary]:
    """Search every sweep of the root for summaries that cover these entries. Return them by key."""
    wanted = {entry.condition.key: entry for entry in entries}
    covering: dict[str, Summary] = {}
    for sweep in layout.sweep_names(root):
        if missing := wanted.keys() - covering.keys():
            kept = read(root, sweep)
            covering |= {key: kept[key] for key in missing if covers(kept.get(key), wanted[key])}
    return covering


def _from_seed_table(path: Path) -> dict[str, Summary]:
    """Rebuild summaries, without curves or provenance, from a sweep's `seeds.csv`."""
    # A file that was cut short may end in half a number.
    whole_lines, _, _ = fresh.read_bytes(path).rpartition(b"\n")
    by_condition: dict[tuple[str, ...], dict[str, dict[str, Any]]] = {}
    for row in csv.DictReader(io.StringIO(whole_lines.decode(), newline="")):
        identity = (row.pop("key", ""), *map(row.pop, _OF_THE_CONDITION))
        for name in _OF_THE_SWEEP:
            del row[name]
        for name in (CAMPAIGN, START):  # Only some tables have these.
            row.pop(name, None)
        values = {name: _COLUMN_TYPES.get(name, float)(text) for name, text in row.items() if text}
        by_seed = by_condition.setdefault(identity, {})
        by_seed[row["seed"]] = values
    summaries: dict[str, Summary] = {}
    for identity, by_seed in by_condition.items():
        key, operation, p, fraction, weight_decay, settings = identity
        if not key:  # A table has the key only if a user's code makes it impossible to work out.
            condition = Condition(operation, int(p), float(fraction), float(weight_decay))
            key = condition.with_settings(json.loads(settings)).key
        rows = list(by_seed.values())
        summaries[key] = {"stamp": None, "seeds": rows, "curves": {}, "provenance": []}
    return summaries
