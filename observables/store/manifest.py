"""A sweep's manifest, which lists the conditions that it asks for and their numbers of seeds."""

import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from observables.experiment.condition import Condition
from observables.experiment.entry import MAX_SEEDS, Entry, Keep
from observables.experiment.settings import BY_SIZE, can_be_scanned
from observables.store import atomic, groups, layout, records
from observables.support.errors import UserError

FORMAT = 2
"""The conditions of format 1 lack the settings that the paper's rules have no need of."""


@dataclass(frozen=True)
class Manifest:
    """The name and the entries of one sweep."""

    name: str
    entries: tuple[Entry, ...]
    """The entries of the sweep's tables."""
    is_campaign: bool = False
    in_training: tuple[Entry, ...] = ()
    """The entries of a campaign's open round, which join the tables once they are all done."""
    is_preset: bool | None = None
    """Whether the sweep was submitted from the preset of its name. Release 0.1 did not say."""
    axes: tuple[str, ...] = ()
    """The size and the control of a campaign. A plain sweep has none."""
    group: str = ""
    """The group that `hpc.submit paper` submitted the sweep in, if it did."""
    format: int = dataclasses.field(default=FORMAT, compare=False)
    """The format that it was read from."""

    @property
    def wanted(self) -> tuple[Entry, ...]:
        """The entries that tasks should train."""
        return self.in_training or self.entries

    def find(
        self,
        p: int,
        fraction: float,
        operation: str | None,
        weight_decay: float | None,
        variant: str | None,
        scan: dict[str, float] | None = None,
        start: str | None = None,
    ) -> Entry:
        """Return the one entry that matches, or raise `UserError`. None matches any value."""
        matches = [
            entry
            for entry in self.entries
            if (entry.condition.p, entry.condition.fraction) == (p, fraction)
            and operation in (None, entry.condition.operation)
            and weight_decay in (None, entry.condition.weight_decay)
            and variant in (None, entry.variant)
            and start in (None, entry.condition.start_name)
            and (scan or {}).items() <= entry.scan.items()
        ]
        if len(matches) != 1:
            labels = "; ".join(entry.label for entry in matches)
            raise UserError(
                f"{len(matches)} conditions of {self.name} match, not one. {labels}".strip()
            )
        return matches[0]


def check_name(name: str) -> str:
    """Return a sweep's name, or raise `UserError` if it is unsafe or reserved.

    Names become folders, job names and table headings, so they are kept plain.
    """
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
        raise UserError(
            f"the name {name!r} is unsafe: use up to 64 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    if name.lower() in layout.RESERVED_NAMES:
        raise UserError(f"the name {name!r} is reserved for a folder in the root; choose another")
    return name


def entry_from_dict(values: dict[str, Any]) -> Entry:
    """Rebuild an entry from the result of `dataclasses.asdict`, as JSON returns it.

    Raises `ValueError` if no sweep file could have asked for it.
    """
    entry = Entry(
        condition=Condition.from_dict(values["condition"]),
        seeds=values["seeds"],
        variant=values["variant"],
        keep=values.get("keep", Entry.keep),
        snapshots=tuple(values.get("snapshots", ())),
        scanned=tuple(values.get("scanned", ())),
        gpu_obstacle=values.get("gpu_obstacle", ""),
        host_seconds=values.get("host_seconds", 0),
        core_seconds=values.get("core_seconds", 0),
        by_size=tuple(values.get("by_size", ())),
        most_seeds=values.get("most_seeds", MAX_SEEDS),
    )
    records.check(
        p=type(entry.condition.p) is int,
        seeds=type(entry.seeds) is int and 1 <= entry.seeds <= MAX_SEEDS,
        variant=entry.variant == "" or bool(check_name(entry.variant)),
        keep=entry.keep in get_args(Keep),
        snapshots=all(type(step) is int and step >= 0 for step in entry.snapshots),
        scanned=all(map(can_be_scanned, entry.scanned)) and None not in entry.scan.values(),
        gpu_obstacle=isinstance(entry.gpu_obstacle, str),
        host_seconds=records.are_numbers([entry.host_seconds]),
        core_seconds=records.are_numbers([entry.core_seconds]),
        by_size=all(path in BY_SIZE for path in entry.by_size),
        most_seeds=type(entry.most_seeds) is int and entry.most_seeds >= 1,
    )
    return entry


def write(root: Path, manifest: Manifest) -> None:
    """Store the manifest alone. Commands call `archive.store`, which adds what goes with it."""
    document = dataclasses.asdict(manifest) | {"format": FORMAT}
    atomic.replace(layout.manifest(root, manifest.name), json.dumps(document))


def name_of(root: Path, typed: str) -> str:
    """Return the name of the sweep that a user typed.

    They may have typed its folder, as a shell completes it: `mine/` or `runs/mine/`.
    """
    folder = Path(typed)
    if len(folder.parts) == 1:
        return folder.name
    return folder.resolve().name if folder.resolve().parent == root.resolve() else typed


def read(root: Path, typed: str) -> Manifest:
    """Load a sweep's manifest. Raises `UserError` if there is none, or it cannot be read."""
    name = name_of(root, typed)
    names = layout.sweep_names(root)
    if name not in names:
        known = ", ".join(names) or "none; start one with `python -m hpc.submit`"
        raise UserError(f"no sweep named {typed!r} in {root} (see --root). Sweeps there: {known}")

    cure = "if it is damaged, delete it and submit the sweep again, which keeps all training"
    return records.read(layout.manifest(root, name), lambda document: _build(name, document), cure)


def _build(name: str, document: dict[str, Any]) -> Manifest:
    if (version := document["format"]) > FORMAT:
        raise UserError(f"it has format {version}, which needs a newer grokfss")
    manifest = Manifest(
        name=name,
        entries=tuple(map(entry_from_dict, document["entries"])),
        is_campaign=document.get("is_campaign", False),
        in_training=tuple(map(entry_from_dict, document.get("in_training", ()))),
        is_preset=document.get("is_preset"),
        axes=tuple(document.get("axes", ())),
        group=document.get("group", ""),
        format=version,
    )
    records.check(
        entries=bool(manifest.entries or manifest.is_campaign),
        scanned=len({entry.scanned for entry in manifest.entries}) <= 1,
        is_campaign=isinstance(manifest.is_campaign, bool),
        is_preset=isinstance(manifest.is_preset, bool | None),
        axes=list(map(type, manifest.axes)) in ([], [str, str]),
        group=manifest.group == "" or bool(check_name(manifest.group)),
    )
    return manifest


def select(root: Path, wanted: list[str]) -> list[Manifest]:
    """Load the manifests of the named sweeps, or of every sweep in `root` if none is named.

    A name that no sweep has may be a group's, such as `paper`. It then means those of the group's
    sweeps that are in the root.
    """
    known = layout.sweep_names(root)
    if not wanted and not known:
        raise UserError(f"no sweeps in {root} (see --root); start one with `python -m hpc.submit`")
    names = []
    for typed in wanted or known:
        name = name_of(root, typed)
        members = [member for member in groups.members(name) if member in known]
        names += members if members and name not in known else [name]
    return [read(root, name) for name in dict.fromkeys(names)]
