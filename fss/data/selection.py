"""The choice of some of a root's conditions, for plotting, loading or exporting their logs."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fss.data.columns import folded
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
        condition = self.entry.condition
        point = (
            self.sweep,
            self.entry.variant,
            condition.operation,
            condition.p,
            condition.fraction,
            condition.weight_decay,
        )
        keys = dict(zip(CONDITION_KEYS, point, strict=True))
        return keys | {START: condition.start_name} | self.entry.scan


@dataclass(frozen=True)
class Selection:
    """The values that are wanted of some coordinates. Any value of the others will do."""

    wanted: Mapping[str, Collection[Any] | None] = field(default_factory=dict)

    @fresh.listing_once()
    def among(self, root: Path, sweeps: list[str]) -> list[Chosen]:
        """List the conditions that match, with those that a campaign's open round has begun.

        Raises `UserError`, with the values that there are, if none does.
        """
        chosen = []
        for sweep in manifest.select(root, sweeps):
            entries = list(sweep.entries)
            for entry in sweep.in_training:
                if fresh.exists(layout.condition(root, entry.condition)):
                    entries.append(entry)
            latest = {(entry.label, entry.condition.fraction): entry for entry in entries}
            chosen += [Chosen(sweep.name, entry) for entry in latest.values()]
        for name, values in self.wanted.items():
            if values:
                chosen = _having(chosen, name, values)
        return chosen


def _having(candidates: list[Chosen], name: str, values: Collection[Any]) -> list[Chosen]:
    """Keep the conditions whose coordinate of this name has one of the values."""
    wanted = set(map(_comparable, values))
    matching = [
        candidate
        for candidate in candidates
        if _comparable(candidate.coordinates.get(name)) in wanted
    ]
    if not matching:
        present: set[Any] = {candidate.coordinates.get(name) for candidate in candidates}
        listed = ", ".join(map(str, sorted(present - {None, ""})))
        asked = ", ".join(map(str, values))
        raise UserError(f"no such condition has {name} = {asked}; there are: {listed or 'none'}")
    return matching


def _comparable(value: Any) -> Any:
    return folded(value) if isinstance(value, str) else value


def add_flags(parser: argparse.ArgumentParser, usual_observables: str) -> None:
    """Add the flags that choose. `usual_observables` says which are taken if none is named."""
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    parser.add_argument(
        "--observable",
        "--observables",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"such as test_accuracy, htc or one of your own (default: {usual_observables})",
    )
    add = parser.add_argument_group("choosing conditions").add_argument
    add("--operations", nargs="+", metavar="OP", help="only these operations")
    add("--primes", "--p", "--sizes", nargs="+", type=int, metavar="P", help="only these sizes")
    add("--fractions", nargs="+", type=float, metavar="F", help="only these training fractions")
    add("--weight-decays", nargs="+", type=float, metavar="W", help="only these weight decays")
    add("--variants", nargs="+", metavar="NAME", help="only these variants")
    add("--starts", nargs="+", metavar="START", help="only random, or only generalised")
    add(
        "--scan",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="only these values of a scanned setting, as in model.width=64",
    )
    add("--seeds", type=int, metavar="N", help="only seeds 0 to N - 1")


def from_flags(flags: argparse.Namespace) -> Selection:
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
    return Selection(wanted)
