"""Refusing a submit whose rules of measurement cannot be what the user meant."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc.sweeps import campaign_record
from observables.experiment import protocols
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import fresh, kept_results, layout, manifest
from observables.store.manifest import Manifest
from observables.support.errors import UserError


def check_protocol_is_meant(root: Path, asked: Manifest, typed: str) -> None:
    """Refuse a sweep file that names no protocol, if the root has its sweep by the paper's rules.

    Such a file meant the paper's rules when manifests had format 1, and would now train anew.
    """
    if _protocols_of(asked.entries) != {protocols.DEFAULT}:
        return
    for stored in _stored_sweeps(root):
        is_same_sweep = stored.name == asked.name
        if not (is_same_sweep or stored.format == 1):
            continue
        entries = (*stored.entries, *stored.in_training)
        if _protocols_of(entries) != {protocols.PAPER}:
            continue
        if is_same_sweep or _share_an_experiment(asked.entries, entries):
            raise UserError(
                f"{typed} names no protocol, and the sweep {stored.name} in this root follows the "
                "paper's rules of measurement. To go on with its results, add this line at the top "
                f'of the file:\n\n    protocol = "{protocols.PAPER}"\n\nTo train it all again by '
                f'the default rules, add protocol = "{protocols.DEFAULT}" instead'
            )


@fresh.listing_once()
def check_windows(root: Path, sweep: str, entries: Sequence[Entry]) -> None:
    """Refuse a new condition with a window of more logs than its run has.

    One that the root already knows is let through, so that stored sweeps can be finished.
    """
    too_short = [entry for entry in entries if _overlong_windows(entry.condition)]
    if not too_short:
        return
    known = {entry.condition.key for entry in _asked_before(root, sweep)}
    known.update(kept_results.find(root, [entry.with_seeds(1) for entry in too_short]))
    for entry in too_short:
        condition = entry.condition
        if condition.key in known or fresh.exists(layout.condition(root, condition)):
            continue
        windows = _overlong_windows(condition)
        listed = " and ".join(f"observables.{name} = {logs}" for name, logs in windows.items())
        raise UserError(
            f"{entry.label} has only {condition.training.logs} logs, which is too few for "
            f"{listed}. Raise max_steps, or lower log_every or that window. The default protocol "
            "has no window that a run can be too short for"
        )


def _overlong_windows(condition: Condition) -> dict[str, int]:
    rules = condition.rules
    windows = {"grok_logs": rules.grok_logs, "tail_logs": rules.tail_logs}
    if condition.stops_early:
        windows["stop_logs"] = rules.stop_logs
    return {name: logs for name, logs in windows.items() if logs > condition.training.logs}


def _asked_before(root: Path, sweep: str) -> list[Entry]:
    if sweep not in layout.sweep_names(root):
        return []
    stored = manifest.read(root, sweep)
    going = campaign_record.read(root, sweep)
    return [*stored.entries, *stored.in_training, *(going.asked if going else ())]


def _stored_sweeps(root: Path) -> Iterator[Manifest]:
    for name in layout.sweep_names(root):
        with suppress(UserError):  # Another sweep's damage must not block this one.
            yield manifest.read(root, name)


def _protocols_of(entries: Sequence[Entry]) -> set[str]:
    return {entry.condition.protocol for entry in entries}


def _share_an_experiment(asked: Sequence[Entry], stored: Sequence[Entry]) -> bool:
    """Tell whether two sweeps have a condition that trains alike, but for its split."""
    experiments = {_experiment(entry.condition) for entry in stored}
    return any(_experiment(entry.condition) in experiments for entry in asked)


def _experiment(condition: Condition) -> tuple[Any, ...]:
    training = dict(condition.training.changed)
    training.pop("early_stop", None)
    training.pop("max_steps", None)
    place = (condition.operation, condition.p, condition.fraction, condition.weight_decay)
    return (*place, condition.data.seed, repr(condition.model.changed), repr(training))
