"""The choice of some of a root's conditions, for plotting, loading or exporting their logs."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from observables.column_names import CONDITION_KEYS, START
from observables.experiment.entry import Entry
from observables.store import fresh, layout, manifest
from observables.support.errors import UserError

HOW_TO_NARROW = "--primes, --fractions, --operations, --weight-decays, --variants or --scan"


@dataclass(frozen=True)
class Chosen:
    """One condition of one sweep."""

    sweep: str
    entry: Entry

    @property
    def coordinates(self) -> dict[str, Any]:
        """The columns that name it in a sweep's tables."""
        entry, c = self.entry, self.entry.condition
        point = (self.sweep, entry.variant, c.operation, c.p, c.fraction, c.weight_decay)
        return dict(zip(CONDITION_KEYS, point, strict=True)) | {START: c.start_name} | entry.scan


@dataclass(frozen=True)
class Selection:
    """The values that are wanted of some coordinates. Any value of the others will do."""

    wanted: Mapping[str, Collection[Any] | None] = field(default_factory=dict)

    @classmethod
    def from_flags(cls, flags: argparse.Namespace) -> "Selection":
        wanted = {
            "operation": flags.operations,
            "p": flags.primes,
            "fraction": flags.fractions,
            "weight_decay": flags.weight_decays,
            "variant": flags.variants,
            START: flags.starts,
        }
        for text in flags.scan:
            path, _, value = text.partition("=")
            try:
                wanted.setdefault(path.strip(), []).append(float(value))
            except ValueError:
                raise UserError(f"--scan {text}: write it as model.width=64") from None
        return cls(wanted)

    @fresh.listing_once()
    def among(self, root: Path, sweeps: list[str]) -> list[Chosen]:
        """List the conditions that match, with those that a campaign's open round has begun.

        Raises `UserError`, with the values that there are, if none does.
        """
        chosen = []
        for sweep in manifest.select(root, sweeps):
            begun = (
                x for x in sweep.in_training if fresh.exists(layout.condition(root, x.condition))
            )
            entries = {(x.label, x.condition.fraction): x for x in (*sweep.entries, *begun)}
            chosen += [Chosen(sweep.name, entry) for entry in entries.values()]
        for name, values in self.wanted.items():
            if not values:
                continue
            plain, there = set(map(_plain, values)), [x.coordinates.get(name) for x in chosen]
            chosen = [x for x, value in zip(chosen, there, strict=True) if _plain(value) in plain]
            if not chosen:
                listed = (
                    ", ".join(map(str, sorted({x for x in there if x not in (None, "")}))) or "none"
                )
                raise UserError(
                    f"no such condition has {name} = {', '.join(map(str, values))}; there are: "
                    f"{listed}"
                )
        return chosen


def _plain(value: Any) -> Any:
    return (
        value.casefold().replace("generalized", "generalised") if isinstance(value, str) else value
    )
