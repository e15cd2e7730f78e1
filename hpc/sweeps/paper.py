"""What `hpc.submit paper` asks for: every sweep of the paper, as it stands or in one variant."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpc.sweeps import campaign_record, joining, sweep
from hpc.sweeps.narrowing import narrowed
from hpc.sweeps.set_flag import Changes
from observables.experiment.entry import Entry
from observables.store import groups, layout, manifest
from observables.store.manifest import Manifest
from observables.support.errors import UserError

_COORDINATES = {"operations": "operation", "primes": "p", "sizes": "p", "fractions": "fraction"}
"""The attribute of a condition that each narrowing flag chooses by."""
_KEYS_WITHOUT_NAME = ("keep", "seeds", "snapshots")
"""What `--set` may change in the plain group, since it changes no condition."""


def is_meant(root: Path, typed: str) -> bool:
    """Tell whether a SWEEP argument means the paper, and not a user's file or sweep."""
    is_users = Path(typed).is_file() or typed in layout.sweep_names(root)
    return typed.lower() == groups.PAPER and not is_users


def sweeps(
    flags: argparse.Namespace, narrowing: dict[str, Any], changes: Changes
) -> list[Manifest]:
    """Return what is asked of each preset, leaving out those of which the flags choose nothing.

    Raises `UserError` if the flags do not suit the paper, or another sweep would be replaced.
    """
    group = changes.name or groups.PAPER
    if group.lower() == groups.PAPER:
        group = groups.PAPER
    _check_flags(flags, group, changes)
    seeds = {key: value for key, value in narrowing.items() if key not in _COORDINATES}
    wholes = {
        preset: sweep.load(preset, seeds, dataclasses.replace(changes, name=name))
        for preset, name in zip(groups.PRESETS, groups.members(group), strict=True)
    }
    _check_choices([entry for whole in wholes.values() for entry in whole.entries], narrowing)
    asked = []
    for preset, whole in wholes.items():
        if entries := narrowed(whole, narrowing, only_chooses=True).entries:
            _check_replaces_nothing(flags.root, whole)
            is_preset = whole.name == preset and not changes.assignments
            asked.append(Manifest(whole.name, entries, is_preset=is_preset, group=group))
    if not asked:
        raise UserError("none of the paper's conditions matches all of these flags; choose more")
    return asked


def _check_flags(flags: argparse.Namespace, group: str, changes: Changes) -> None:
    if (
        flags.budget
        or flags.question
        or flags.precision
        or flags.size_column
        or flags.control_column
    ):
        raise UserError(
            "the paper's grids are fixed, so `paper` cannot be a campaign. To spend less, use "
            "--seeds, and see the cost with --dry-run. For a campaign, give --budget to one sweep, "
            "such as coarse"
        )
    changed = [".".join(key) for key, _ in changes.assignments if key[0] not in _KEYS_WITHOUT_NAME]
    if changed and group == groups.PAPER:
        raise UserError(
            f"--set {changed[0]} makes a variant of the paper, which needs a name of its own; add "
            "--name NAME"
        )
    if group != groups.PAPER and group in layout.sweep_names(flags.root):
        raise UserError(f"{group} is already the name of a sweep; choose another --name")


def _check_choices(entries: Sequence[Entry], narrowing: dict[str, Any]) -> None:
    """Raise `UserError` if a narrowing flag names a value that none of these entries has."""
    for flag, attribute in _COORDINATES.items():
        known = sorted({getattr(entry.condition, attribute) for entry in entries})
        if unknown := [value for value in narrowing.get(flag, ()) if value not in known]:
            raise UserError(
                f"--{flag} chooses among the paper's own, and {unknown[0]} is none of them: "
                f"{', '.join(map(str, known))}. For other grids, submit one sweep, such as coarse, "
                f"or use --set '{flag}=[{unknown[0]}]' with --name"
            )


def _check_replaces_nothing(root: Path, whole: Manifest) -> None:
    """Raise `UserError` if this name belongs to a campaign, a user's sweep or another variant."""
    if whole.name not in layout.sweep_names(root):
        return
    if campaign_record.exists(root, whole.name):
        raise UserError(f"{whole.name} is a campaign in this root; give the paper a new --name")
    earlier = manifest.read(root, whole.name)
    is_part = joining.conditions_of(earlier.entries) <= joining.conditions_of(whole.entries)
    is_extended = (earlier.group or earlier.is_preset) and _settings(earlier) == _settings(whole)
    if not (is_part or is_extended):
        raise UserError(
            f"the sweep {whole.name} is already submitted with other settings or another grid, and "
            "would be replaced. Repeat its --set flags to go on with it, or give a new --name"
        )


def _settings(asked: Manifest) -> set[str]:
    return {repr(sorted(entry.condition.changed_settings.items())) for entry in asked.entries}
