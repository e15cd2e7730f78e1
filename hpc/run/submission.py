"""What `hpc.submit` and `hpc.resume` do with their arguments: make a request, and launch it."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hpc.config import resources, sweep
from hpc.config.resources import SavedResources
from hpc.jobs import campaign
from hpc.jobs.campaign import Campaign
from hpc.run import dispatch
from hpc.run.request import Request
from observables.files import layout, manifest, user_files
from observables.files.manifest import Entry, Manifest
from observables.support.errors import UserError


def of_submission(flags: argparse.Namespace, typed: str, narrowing: dict[str, Any]) -> Request:
    """Make the request for one SWEEP argument of `hpc.submit`.

    A file or a preset trains where the flags say. The name of a submitted sweep means that sweep,
    even if a preset has the same name, and keeps its resources as a resume does.
    """
    root, is_file = flags.root, Path(typed).is_file()
    is_preset = not is_file and sweep.is_file_or_preset(typed)
    name, names = manifest.name_of(root, typed), layout.sweep_names(root)
    if is_preset and name not in names:
        name = name.lower()
    if is_file or name not in names:
        asked = dataclasses.replace(sweep.load(typed, narrowing), is_preset=is_preset)
        chosen = resources.from_flags(flags)
        request = _request(flags, asked, chosen, resources.read(root, asked.name, flags))
        return dataclasses.replace(request, by_size=sweep.paths_by_size(typed, narrowing))
    if going := campaign.read(root, name):
        return _as_before(flags, sweep.narrowed(Manifest(name, going.asked), narrowing))
    submitted = manifest.read(root, name)
    if is_preset and _came_from_its_preset(submitted):  # It may be a narrowed part of the preset.
        asked = dataclasses.replace(sweep.load(typed, narrowing), is_preset=True)
        if resources.names_a_place(flags):
            return _request(
                flags, asked, resources.from_flags(flags), resources.read(root, name, flags)
            )
        return _as_before(flags, asked)
    asked = dataclasses.replace(sweep.narrowed(submitted, narrowing), is_preset=submitted.is_preset)
    return _as_before(flags, asked)


def _came_from_its_preset(submitted: Manifest) -> bool:
    if submitted.is_preset is not None:
        return submitted.is_preset
    of_preset = {entry.condition for entry in sweep.load(submitted.name).entries}
    return all(entry.condition in of_preset for entry in submitted.entries)


def campaign_of(flags: argparse.Namespace, request: Request) -> Campaign | None:
    """Return the campaign that is asked for, or None for a plain sweep.

    An existing campaign keeps its budget and its question, unless the flags give new ones.
    """
    earlier, asked = campaign.read(request.root, request.sweep), tuple(request.entries)
    if earlier is None and flags.budget is None:
        if flags.question:
            raise UserError("--question is for a campaign; add --budget HOURS")
        return None
    if all(entry.condition.start.steps for entry in asked):
        raise UserError('a campaign places its seeds by the random start; add "random" to starts')
    if earlier is None:
        return Campaign(flags.budget, flags.question or "threshold", asked)
    if flags.budget is None and asked != earlier.asked:
        raise UserError(
            f"{request.sweep} is a campaign. To change it, add --budget. For a plain sweep, give "
            "the file another name; it reuses all that is trained"
        )
    return Campaign(flags.budget or earlier.budget, flags.question or earlier.question, asked)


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
        "round is shown, since each later one depends on the results."
    )
    return dataclasses.replace(request, entries=entries), entries


def submit(request: Request, wanted: Campaign | None, is_narrowed: bool) -> bool:
    """Store what is asked for, and launch it. Returns whether all is done or in a task's hands."""
    if wanted:
        from hpc.run import campaigns  # It loads the analysis.

        return campaigns.submit(request, wanted)
    dispatch.check_for_slurm(request.resources)
    whole = _new_manifest(request, is_narrowed)
    if request.sweep in layout.sweep_names(request.root):
        earlier = manifest.read(request.root, request.sweep)
        if left := {e.condition for e in earlier.entries} - {e.condition for e in whole.entries}:
            print(
                f"{len(left)} conditions are no longer part of {whole.name}. Their files are kept, "
                "and count again in any sweep that asks for them."
            )
    user_files.store(request.root, [entry.condition for entry in request.entries])
    manifest.write(request.root, whole)
    return dispatch.dispatch(request)


def resume(flags: argparse.Namespace, submitted: Manifest) -> bool:
    """Launch whatever is left of a sweep. Returns whether all is done or in a task's hands."""
    request = _as_before(flags, submitted)
    dispatch.check_for_slurm(request.resources)
    if campaign.exists(request.root, request.sweep):
        from hpc.run import campaigns

        return campaigns.resume(request)
    return dispatch.dispatch(request)


def _new_manifest(request: Request, is_narrowed: bool) -> Manifest:
    """Return the manifest to store. A narrowed submission adds to it, and any other replaces it."""
    whole = Manifest(request.sweep, tuple(request.entries))
    if is_narrowed and request.sweep in layout.sweep_names(request.root):
        whole = sweep.merge(manifest.read(request.root, request.sweep), whole, request.by_size)
    return dataclasses.replace(whole, is_preset=request.is_preset)


def _as_before(flags: argparse.Namespace, asked: Manifest) -> Request:
    """Make a request with the sweep's saved resources, as far as the flags do not change them."""
    earlier = resources.read(flags.root, asked.name, flags)
    return _request(flags, asked, resources.from_flags(flags, earlier), earlier)


def _request(
    flags: argparse.Namespace, asked: Manifest, chosen: resources.Resources, earlier: SavedResources
) -> Request:
    new_resources = resources.asks_for_resources(flags)
    return Request(
        flags.root,
        asked.name,
        asked.entries,
        chosen,
        earlier,
        new_resources,
        flags.retrain,
        asked.is_preset,
    )
