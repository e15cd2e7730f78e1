"""What `hpc.submit` and `hpc.resume` do with their arguments: make a request, and launch it."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpc.config import resources, sweep
from hpc.config.resources import SavedResources
from hpc.config.set_flag import Changes
from hpc.jobs import campaign, campaign_overview
from hpc.jobs.campaign import Campaign
from hpc.run import dispatch, paper, permission, rules_of_measurement
from hpc.run.request import Request
from hpc.worker import probe
from observables.experiment.axes import Axes
from observables.experiment.entry import Entry
from observables.store import archive, layout, manifest, upgrading, user_files
from observables.store.manifest import Manifest
from observables.support.errors import UserError


def of_submission(
    flags: argparse.Namespace, typed: str, narrowing: dict[str, Any], changes: Changes
) -> list[Request]:
    """Make the requests for one SWEEP argument of `hpc.submit`. Only `paper` gives several."""
    if not paper.is_meant(flags.root, typed):
        requests = [_of_one_sweep(flags, typed, narrowing, changes)]
    else:
        make = _as_flagged if resources.names_a_place(flags) else _as_before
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
        stays = is_submitted and asked.name == name and not resources.names_a_place(flags)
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
        asked = sweep.narrowed(whole, narrowing)
        rest = list(whole.entries)
    asked = dataclasses.replace(asked, is_preset=is_from_preset or whole.is_preset)
    if changes.name not in (None, name):
        request = _as_flagged(flags, Manifest(str(changes.name), asked.entries, is_preset=False))
    elif is_from_preset and resources.names_a_place(flags):
        request = _as_flagged(flags, asked)
    else:
        request = _as_before(flags, asked)
    return dataclasses.replace(request, rest=rest)


def _submitted(root: Path, name: str) -> Manifest:
    """Return what a sweep was last asked for. For a campaign, that is the grid it started from."""
    if going := campaign.read(root, name):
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


def campaign_of(flags: argparse.Namespace, request: Request) -> Campaign | None:
    """Return the campaign that is asked for, or None for a plain sweep.

    An existing campaign keeps its axes. It also keeps its budget, question and precision, unless
    the flags give new ones.
    """
    earlier, asked = campaign.read(request.root, request.sweep), tuple(request.entries)
    if earlier is None and flags.budget is None:
        if flags.question or flags.precision:
            flag = "--question" if flags.question else "--precision"
            raise UserError(f"{flag} is for a campaign; add --budget HOURS")
        if flags.size_column or flags.control_column:
            raise UserError(
                "--size-column and --control-column are for a campaign; add --budget HOURS, or "
                "give them to fss.report once the sweep is trained"
            )
        return None
    if all(entry.condition.start.steps for entry in asked):
        raise UserError('a campaign places its seeds by the random start; add "random" to starts')
    axes = _axes_of(flags, request, earlier)
    if earlier is None:
        return Campaign(flags.budget, flags.question or "threshold", asked, axes, flags.precision)
    if flags.budget is None and asked != earlier.asked:
        raise UserError(
            f"{request.sweep} is a campaign. To change it, add --budget. For a plain sweep, give "
            "it another --name; it reuses all that is trained"
        )
    return Campaign(
        flags.budget or earlier.budget,
        flags.question or earlier.question,
        asked,
        axes,
        flags.precision or earlier.precision,
    )


def _axes_of(flags: argparse.Namespace, request: Request, earlier: Campaign | None) -> Axes:
    """Return a campaign's axes, named as for `fss.report`. Raises `UserError` if none can work."""
    from fss.data.axes import named_axes  # It loads pandas.
    from fss.data.columns import Columns

    exact = {path.lower(): path for path in request.entries[0].scanned}
    typed = (flags.size_column or Columns.size, flags.control_column or Columns.control)
    names = (name if name in exact.values() else name.strip().lower() for name in typed)
    columns = Columns(*(exact.get(name, name) for name in names))
    axes = named_axes(columns, earlier.axes if earlier else None)
    if earlier and axes != earlier.axes:
        raise UserError(
            f"the campaign {request.sweep} has the size {earlier.axes.size} and the control "
            f"{earlier.axes.control}, by which its rounds were chosen. For other axes, give it "
            "another --name; it reuses all that is trained"
        )
    axes.check_for_campaign(request.entries)
    return axes


def preview(
    request: Request, wanted: Campaign | None, is_narrowed: bool
) -> tuple[Request, Sequence[Entry]]:
    """Return what a dry run describes, and the entries that the sweep's manifest would hold.

    For a campaign, both are those of the round that would be trained now.
    """
    if wanted is None:
        return request, _new_manifest(request, is_narrowed).entries
    from hpc.run import campaigns

    entries = campaigns.preview(request, wanted)
    print(
        f"{request.sweep} is a campaign of at most {wanted.budget:g} device-hours. Only its next "
        "round is shown, since each later one depends on the results.",
        *campaign_overview.describe_axes(wanted.axes),
    )
    return dataclasses.replace(request, entries=entries), entries


def submit(requests: Sequence[Request], wanted: Campaign | None, is_narrowed: bool) -> bool:
    """Store what is asked of one sweep or of one group, and launch it.

    Returns whether all is done or in a task's hands.
    """
    for request in requests:
        upgrading.upgrade(request.root, request.sweep)
    if wanted:
        from hpc.run import campaigns  # It loads the analysis.

        (request,) = requests
        return campaigns.submit(request, wanted)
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


def resume(requests: Sequence[Request]) -> bool:
    """Launch the rest of a sweep or a group. Returns whether all is done or in a task's hands."""
    for request in requests:
        upgrading.upgrade(request.root, request.sweep)
    if campaign.exists(requests[0].root, requests[0].sweep):
        from hpc.run import campaigns

        (request,) = requests
        return campaigns.resume(request)
    return dispatch.dispatch(*requests)


def _new_manifest(request: Request, is_narrowed: bool) -> Manifest:
    """Return the manifest to store. A narrowed submission adds to it, and any other replaces it.

    A sweep stays in its group.
    """
    whole, group = Manifest(request.sweep, tuple(request.entries)), request.group
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        group = group or earlier.group
        if is_narrowed:
            whole = sweep.extended(earlier, whole, request.rest)
    return dataclasses.replace(whole, is_preset=request.is_preset, group=group)


def _as_flagged(flags: argparse.Namespace, asked: Manifest) -> Request:
    """Make a request with the resources that the flags name, whatever the sweep had before."""
    earlier = resources.read(flags.root, asked.name, flags)
    return _request(flags, asked, resources.from_flags(flags), earlier)


def _as_before(flags: argparse.Namespace, asked: Manifest) -> Request:
    """Make a request with the sweep's saved resources, as far as the flags do not change them."""
    earlier = resources.read(flags.root, asked.name, flags)
    return _request(flags, asked, resources.from_flags(flags, earlier), earlier)


def _request(
    flags: argparse.Namespace, asked: Manifest, chosen: resources.Resources, earlier: SavedResources
) -> Request:
    _check_device(asked.entries, chosen)
    new_resources = resources.asks_for_resources(flags)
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


def _check_device(entries: Sequence[Entry], chosen: resources.Resources) -> None:
    """Raise `UserError` if code that works only on a CPU would be sent to a GPU."""
    obstacle = next((entry.gpu_obstacle for entry in entries if entry.gpu_obstacle), "")
    if obstacle and _trains_on_a_gpu(chosen):
        raise UserError(
            f"{obstacle}\nThis would fail on every GPU. Keep a network's constant tensors with "
            "register_buffer, and make any other on the device of the tensors that it meets, as in "
            "device=x.device. Or train on CPUs, with --site cpu or --local --device cpu"
        )


def _trains_on_a_gpu(chosen: resources.Resources) -> bool:
    if chosen.options.device != "auto":
        return chosen.options.device == "cuda"
    return chosen.site.reserves_gpus if chosen.site else probe.machine("auto").device == "cuda"
