"""From what the user typed to a request: which conditions, where, and with what resources."""

import argparse
from typing import Any

from hpc.config import plan, sweep
from hpc.config.plan import Remembered
from hpc.run import dispatch
from hpc.run.dispatch import Request
from observables.files import layout, manifest, user_files
from observables.files.manifest import Manifest


def of_submission(flags: argparse.Namespace, typed: str, narrowing: dict[str, Any]) -> Request:
    """A file or preset goes where the flags say. A submitted sweep's name is taken as by resume."""
    name = manifest.name_of(flags.root, typed)
    if sweep.is_file_or_preset(typed) or name not in layout.sweep_names(flags.root):
        asked = sweep.load(typed, narrowing)
        chosen = plan.from_flags(flags)
        return _request(flags, asked, chosen, plan.read(flags.root, asked.name, flags))
    return _as_before(flags, sweep.narrowed(manifest.read(flags.root, name), narrowing))


def submit(request: Request, is_narrowed: bool) -> bool:
    dispatch.check(request.plan)
    whole = Manifest(request.sweep, tuple(request.entries))
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        if is_narrowed:
            whole = sweep.merge(earlier, whole)
        if left := {e.condition for e in earlier.entries} - {e.condition for e in whole.entries}:
            print(
                f"{len(left)} conditions are no longer part of {whole.name}. Their files are kept, "
                "and count again in any sweep that asks for them."
            )
    user_files.store(request.root, [entry.condition for entry in request.entries])
    manifest.write(request.root, whole)
    return dispatch.dispatch(request)


def resume(flags: argparse.Namespace, submitted: Manifest) -> bool:
    request = _as_before(flags, submitted)
    dispatch.check(request.plan)
    return dispatch.dispatch(request)


def _as_before(flags: argparse.Namespace, asked: Manifest) -> Request:
    earlier = plan.read(flags.root, asked.name, flags)
    return _request(flags, asked, plan.from_flags(flags, earlier), earlier)


def _request(
    flags: argparse.Namespace, asked: Manifest, chosen: plan.Plan, earlier: Remembered
) -> Request:
    new_resources = plan.asks_for_resources(flags)
    return Request(
        flags.root, asked.name, asked.entries, chosen, earlier, new_resources, flags.retrain
    )
