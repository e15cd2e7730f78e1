"""What `hpc.submit` and `hpc.resume` do with their arguments: make a request, and launch it."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hpc.jobs.resources import Resources
from hpc.run import dispatch, permission, saved_resources
from hpc.run.request import Request
from hpc.sweeps import campaign_record, paper, rules_of_measurement, sweep
from hpc.sweeps.joining import conditions_of
from hpc.sweeps.narrowing import extended, narrowed
from hpc.sweeps.set_flag import Changes
from hpc.worker import probe
from observables.experiment.entry import Entry
from observables.store import archive, layout, manifest, user_files
from observables.store.manifest import Manifest
from observables.support.errors import UserError


def requests_to_submit(
    flags: argparse.Namespace, typed: str, narrowing: dict[str, Any], changes: Changes
) -> list[Request]:
    """Make the requests for one SWEEP argument of `hpc.submit`. Only `paper` gives several."""
    if paper.is_meant(flags.root, typed):
        keeps_resources = not saved_resources.names_a_place(flags)
        members = paper.sweeps(flags, narrowing, changes)
        requests = [_request(flags, member, keeps_resources) for member in members]
    else:
        requests = [_request_for_one_sweep(flags, typed, narrowing, changes)]
    for request in requests:
        rules_of_measurement.check_windows(request.root, request.sweep, request.entries)
    return requests


def request_to_resume(flags: argparse.Namespace, submitted: Manifest) -> Request:
    """Make the request for whatever is left of a sweep."""
    request = _request(flags, submitted, keeps_resources=True)
    dispatch.check_for_slurm(request.resources)
    return request


class _Argument(NamedTuple):
    """What a SWEEP argument could mean. A preset and a submitted sweep may have the same name."""

    typed: str
    name: str
    is_file: bool
    is_preset: bool
    is_submitted: bool


def _look_up(root: Path, typed: str) -> _Argument:
    submitted = layout.sweep_names(root)
    name = manifest.name_of(root, typed)
    is_file = Path(typed).is_file()
    is_preset = not is_file and sweep.is_preset(typed)
    if is_preset and name not in submitted:
        name = name.lower()
    is_submitted = not is_file and name in submitted
    return _Argument(typed, name, is_file, is_preset, is_submitted)


def _request_for_one_sweep(
    flags: argparse.Namespace, typed: str, narrowing: dict[str, Any], changes: Changes
) -> Request:
    """Make the request for a file, a preset or a submitted sweep.

    The name of a submitted sweep means that sweep, even if a preset has the same name. Only with
    `--set`, or with itself as `--name`, does such a name mean the preset.
    """
    argument = _look_up(flags.root, typed)
    insists_on_preset = argument.is_preset and (
        changes.assignments or changes.name == argument.name
    )
    if argument.is_submitted and not insists_on_preset:
        return _request_for_submitted(flags, argument, narrowing, changes)
    return _request_for_file_or_preset(flags, argument, narrowing, changes)


def _request_for_file_or_preset(
    flags: argparse.Namespace, argument: _Argument, narrowing: dict[str, Any], changes: Changes
) -> Request:
    """Make a request that trains where the flags say.

    If they name no place, a preset that goes on with a submitted sweep keeps that one's resources.
    """
    asked, rest = sweep.load_with_rest(argument.typed, narrowing, changes)
    if argument.is_file and not sweep.names_its_protocol(argument.typed, changes):
        rules_of_measurement.check_protocol_is_meant(flags.root, asked, argument.typed)
    if argument.is_submitted and changes.name is None:
        _check_is_continued(flags.root, asked)
    is_changed = bool(changes.assignments) or changes.name not in (None, argument.name)
    asked = dataclasses.replace(asked, is_preset=argument.is_preset and not is_changed)
    goes_on = argument.is_submitted and asked.name == argument.name
    keeps_resources = goes_on and not saved_resources.names_a_place(flags)
    return _request(flags, asked, keeps_resources, rest)


def _request_for_submitted(
    flags: argparse.Namespace, argument: _Argument, narrowing: dict[str, Any], changes: Changes
) -> Request:
    """Make a request for a submitted sweep, which keeps its resources as in a resume."""
    name = argument.name
    if changes.assignments:
        raise UserError(
            f"--set changes a sweep file or a preset, and {name} is a submitted sweep. Give the "
            f"file or the preset that it came from, with --name {name} or a new name"
        )
    submitted = _last_asked(flags.root, name)
    if argument.is_preset and _is_part_of_its_preset(submitted):
        # What was submitted may be only a narrowed part, so the preset itself is read again.
        asked, rest = sweep.load_with_rest(name, narrowing, Changes())
        keeps_resources = not saved_resources.names_a_place(flags)
    else:
        asked = narrowed(submitted, narrowing)
        rest = list(submitted.entries)
        keeps_resources = True
    if changes.name is not None and changes.name != name:
        renamed = Manifest(changes.name, asked.entries, is_preset=False)
        return _request(flags, renamed, keeps_resources=False, rest=rest)
    asked = dataclasses.replace(asked, is_preset=submitted.is_preset)
    return _request(flags, asked, keeps_resources, rest)


def _last_asked(root: Path, name: str) -> Manifest:
    """Return what a sweep was last asked for. For a campaign, that is the grid it started from."""
    if campaign := campaign_record.read(root, name):
        return Manifest(name, campaign.asked, is_campaign=True)
    return manifest.read(root, name)


def _is_part_of_its_preset(submitted: Manifest) -> bool:
    """Whether the sweep came from the preset of its name, and that still has the same protocol.

    Under another protocol the preset would train everything anew.
    """
    if submitted.is_campaign or not submitted.is_preset:
        return False
    preset = sweep.load(submitted.name)
    return submitted.entries[0].condition.protocol == preset.entries[0].condition.protocol


def _check_is_continued(root: Path, changed_preset: Manifest) -> None:
    """Raise `UserError` if a changed preset would take the place of quite another sweep."""
    name = changed_preset.name
    if name not in layout.sweep_names(root):
        return
    earlier = conditions_of(_last_asked(root, name).entries)
    if earlier.isdisjoint(conditions_of(changed_preset.entries)):
        raise UserError(
            f"the sweep {name} is already submitted, and shares no condition with the preset as "
            f"--set changes it. Add --name with a new name to keep both, or --name {name} to "
            "replace it"
        )


def _request(
    flags: argparse.Namespace, asked: Manifest, keeps_resources: bool, rest: Sequence[Entry] = ()
) -> Request:
    """Make a request, and raise `UserError` if it may not run.

    With `keeps_resources` the flags change the sweep's saved resources, and otherwise replace them.
    """
    earlier = saved_resources.read(flags.root, asked.name, flags)
    resources = saved_resources.from_flags(flags, earlier if keeps_resources else None)
    _check_device(asked.entries, resources)
    request = Request(
        flags.root,
        asked.name,
        asked.entries,
        resources,
        earlier,
        new_resources=saved_resources.asks_for_resources(flags),
        retrain=flags.retrain,
        is_preset=asked.is_preset,
        rest=rest,
        group=asked.group,
    )
    permission.obtain(flags, request)
    return request


def _check_device(entries: Sequence[Entry], resources: Resources) -> None:
    """Raise `UserError` if code that works only on a CPU would be sent to a GPU."""
    obstacle = next((entry.gpu_obstacle for entry in entries if entry.gpu_obstacle), "")
    if obstacle and _trains_on_a_gpu(resources):
        raise UserError(
            f"{obstacle}\nThis would fail on every GPU. Keep a network's constant tensors with "
            "register_buffer, and make any other on the device of the tensors that it meets, as in "
            "device=x.device. Or train on CPUs, with --site cpu or --local --device cpu"
        )


def _trains_on_a_gpu(resources: Resources) -> bool:
    if resources.options.device != "auto":
        return resources.options.device == "cuda"
    if resources.site:
        return resources.site.reserves_gpus
    return probe.machine("auto").device == "cuda"


def preview(request: Request, is_narrowed: bool) -> tuple[Request, Sequence[Entry]]:
    """Return what a dry run describes: the request, and the entries of its whole sweep."""
    return request, _new_manifest(request, is_narrowed).entries


def submit(requests: Sequence[Request], is_narrowed: bool) -> bool:
    """Store what is asked of one plain sweep or of one group, and launch it.

    Returns whether all is done or in a task's hands.
    """
    # Whatever can refuse a submit does so before the first manifest is stored.
    manifests = []
    for request in requests:
        dispatch.check_for_slurm(request.resources)
        whole = _new_manifest(request, is_narrowed)
        dispatch.make_way(request, whole.entries)
        manifests.append(whole)
    stored = []
    for request, whole in zip(requests, manifests, strict=True):
        _store(request, whole)
        stored.append(dataclasses.replace(request, group=whole.group))
    return dispatch.dispatch(*stored)


def _new_manifest(request: Request, is_narrowed: bool) -> Manifest:
    """Return the manifest to store. A narrowed submission adds to it, and any other replaces it.

    A sweep stays in its group.
    """
    whole = Manifest(request.sweep, tuple(request.entries))
    group = request.group
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        group = group or earlier.group
        if is_narrowed:
            whole = extended(earlier, whole, request.rest)
    return dataclasses.replace(whole, is_preset=request.is_preset, group=group)


def _store(request: Request, whole: Manifest) -> None:
    """Write a request's manifest and its user's files."""
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        if dropped := conditions_of(earlier.entries) - conditions_of(whole.entries):
            print(
                f"{len(dropped)} conditions are no longer part of {whole.name}. Their files are "
                "kept, and count again in any sweep that asks for them."
            )
    user_files.store(request.root, [entry.condition for entry in request.entries])
    archive.store(request.root, whole)
