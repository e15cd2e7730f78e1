"""What `hpc.submit` and `hpc.resume` do with their arguments: make a request, and launch it."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpc.jobs.resources import Resources
from hpc.run import dispatch, permission, saved_resources
from hpc.run.request import Request
from hpc.run.saved_resources import SavedResources
from hpc.sweeps import campaign_record, paper, rules_of_measurement, sweep
from hpc.sweeps.narrowing import extended, narrowed
from hpc.sweeps.set_flag import Changes
from hpc.worker import probe
from observables.experiment.entry import Entry
from observables.store import archive, layout, manifest, user_files
from observables.store.manifest import Manifest
from observables.support.errors import UserError


def of_submission(
    flags: argparse.Namespace, typed: str, narrowing: dict[str, Any], changes: Changes
) -> list[Request]:
    """Make the requests for one SWEEP argument of `hpc.submit`. Only `paper` gives several."""
    if not paper.is_meant(flags.root, typed):
        requests = [_of_one_sweep(flags, typed, narrowing, changes)]
    else:
        make = _as_flagged if saved_resources.names_a_place(flags) else _as_before
        requests = [make(flags, asked) for asked in paper.sweeps(flags, narrowing, changes)]
    for request in requests:
        rules_of_measurement.check_windows(request.root, request.sweep, request.entries)
    return requests


def _of_one_sweep(
    flags: argparse.Namespace, typed: str, narrowing: dict[str, Any], changes: Changes
) -> Request:
    """Make the request for a file, a preset or a submitted sweep.

    A file or a preset trains where the flags say. The name of a submitted sweep means that sweep,
    even if a preset has the same name, and keeps its resources as a resume does. Only with `--set`,
    or with itself as `--name`, does such a name mean the preset.
    """
    root, is_file = flags.root, Path(typed).is_file()
    is_preset = not is_file and sweep.is_file_or_preset(typed)
    name, names = manifest.name_of(root, typed), layout.sweep_names(root)
    if is_preset and name not in names:
        name = name.lower()
    is_submitted = not is_file and name in names
    if not is_submitted or (is_preset and (changes.assignments or changes.name == name)):
        asked, rest = sweep.load_with_rest(typed, narrowing, changes)
        if is_file and not sweep.names_its_protocol(typed, changes):
            rules_of_measurement.check_protocol_is_meant(root, asked, typed)
        if is_submitted and changes.name is None:
            _check_is_continued(root, asked)
        is_unchanged = is_preset and not changes.assignments and changes.name in (None, name)
        asked = dataclasses.replace(asked, is_preset=is_unchanged)
        stays = is_submitted and asked.name == name and not saved_resources.names_a_place(flags)
        request = _as_before(flags, asked) if stays else _as_flagged(flags, asked)
        return dataclasses.replace(request, rest=rest)
    if changes.assignments:
        raise UserError(
            f"--set changes a sweep file or a preset, and {name} is a submitted sweep. Give the "
            f"file or the preset that it came from, with --name {name} or a new name"
        )
    whole = _submitted(root, name)
    # What was submitted from a preset may be only a narrowed part of it.
    is_from_preset = is_preset and not whole.is_campaign and _came_from_its_preset(whole)
    if is_from_preset:
        asked, rest = sweep.load_with_rest(name, narrowing, Changes())
    else:
        asked = narrowed(whole, narrowing)
        rest = list(whole.entries)
    asked = dataclasses.replace(asked, is_preset=is_from_preset or whole.is_preset)
    if changes.name not in (None, name):
        request = _as_flagged(flags, Manifest(str(changes.name), asked.entries, is_preset=False))
    elif is_from_preset and saved_resources.names_a_place(flags):
        request = _as_flagged(flags, asked)
    else:
        request = _as_before(flags, asked)
    return dataclasses.replace(request, rest=rest)


def _submitted(root: Path, name: str) -> Manifest:
    """Return what a sweep was last asked for. For a campaign, that is the grid it started from."""
    if going := campaign_record.read(root, name):
        return Manifest(name, going.asked, is_campaign=True)
    return manifest.read(root, name)


def _check_is_continued(root: Path, changed_preset: Manifest) -> None:
    """Raise `UserError` if a changed preset would take the place of quite another sweep."""
    name = changed_preset.name
    if name not in layout.sweep_names(root):
        return
    earlier = _submitted(root, name).entries
    if not {e.condition for e in earlier} & {e.condition for e in changed_preset.entries}:
        raise UserError(
            f"the sweep {name} is already submitted, and shares no condition with the preset as "
            f"--set changes it. Add --name with a new name to keep both, or --name {name} to "
            "replace it"
        )


def _came_from_its_preset(submitted: Manifest) -> bool:
    """Tell whether the preset of a sweep's name still asks for what the sweep was made from."""
    if submitted.is_preset is False:
        return False
    of_preset = {entry.condition for entry in sweep.load(submitted.name).entries}
    if submitted.is_preset:
        return submitted.entries[0].condition.protocol == next(iter(of_preset)).protocol
    return all(entry.condition in of_preset for entry in submitted.entries)


def preview(request: Request, is_narrowed: bool) -> tuple[Request, Sequence[Entry]]:
    """Return what a dry run describes: the request, and the entries of its whole sweep."""
    return request, _new_manifest(request, is_narrowed).entries


def submit(requests: Sequence[Request], is_narrowed: bool) -> bool:
    """Store what is asked of one sweep or of one group, and launch it.

    Returns whether all is done or in a task's hands.
    """
    wholes = []
    for request in requests:
        dispatch.check_for_slurm(request.resources)
        wholes.append(_new_manifest(request, is_narrowed))
        dispatch.make_way(request, wholes[-1].entries)
    return dispatch.dispatch(*map(_stored, requests, wholes))


def _stored(request: Request, whole: Manifest) -> Request:
    """Write a request's manifest and its user's files. Returns it with the sweep's group."""
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        if left := {e.condition for e in earlier.entries} - {e.condition for e in whole.entries}:
            print(
                f"{len(left)} conditions are no longer part of {whole.name}. Their files are kept, "
                "and count again in any sweep that asks for them."
            )
    user_files.store(request.root, [entry.condition for entry in request.entries])
    archive.store(request.root, whole)
    return dataclasses.replace(request, group=whole.group)


def of_resume(flags: argparse.Namespace, submitted: Manifest) -> Request:
    """Make the request for whatever is left of a sweep."""
    request = _as_before(flags, submitted)
    dispatch.check_for_slurm(request.resources)
    return request


def _new_manifest(request: Request, is_narrowed: bool) -> Manifest:
    """Return the manifest to store. A narrowed submission adds to it, and any other replaces it.

    A sweep stays in its group.
    """
    whole, group = Manifest(request.sweep, tuple(request.entries)), request.group
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        group = group or earlier.group
        if is_narrowed:
            whole = extended(earlier, whole, request.rest)
    return dataclasses.replace(whole, is_preset=request.is_preset, group=group)


def _as_flagged(flags: argparse.Namespace, asked: Manifest) -> Request:
    """Make a request with the resources that the flags name, whatever the sweep had before."""
    earlier = saved_resources.read(flags.root, asked.name, flags)
    return _request(flags, asked, saved_resources.from_flags(flags), earlier)


def _as_before(flags: argparse.Namespace, asked: Manifest) -> Request:
    """Make a request with the sweep's saved resources, as far as the flags do not change them."""
    earlier = saved_resources.read(flags.root, asked.name, flags)
    return _request(flags, asked, saved_resources.from_flags(flags, earlier), earlier)


def _request(
    flags: argparse.Namespace, asked: Manifest, chosen: Resources, earlier: SavedResources
) -> Request:
    _check_device(asked.entries, chosen)
    new_resources = saved_resources.asks_for_resources(flags)
    request = Request(
        flags.root,
        asked.name,
        asked.entries,
        chosen,
        earlier,
        new_resources,
        flags.retrain,
        asked.is_preset,
        group=asked.group,
    )
    permission.obtain(flags, request)
    return request


def _check_device(entries: Sequence[Entry], chosen: Resources) -> None:
    """Raise `UserError` if code that works only on a CPU would be sent to a GPU."""
    obstacle = next((entry.gpu_obstacle for entry in entries if entry.gpu_obstacle), "")
    if obstacle and _trains_on_a_gpu(chosen):
        raise UserError(
            f"{obstacle}\nThis would fail on every GPU. Keep a network's constant tensors with "
            "register_buffer, and make any other on the device of the tensors that it meets, as in "
            "device=x.device. Or train on CPUs, with --site cpu or --local --device cpu"
        )


def _trains_on_a_gpu(chosen: Resources) -> bool:
    if chosen.options.device != "auto":
        return chosen.options.device == "cuda"
    return chosen.site.reserves_gpus if chosen.site else probe.machine("auto").device == "cuda"
