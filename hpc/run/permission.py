"""Deciding whether a request may run what its root holds: a user's code, and a plan's shell lines.

Naming a sweep file or a site profile is trusting it. What is only found in a root may be anybody's.
"""

import argparse
import json
import os
from pathlib import Path

from hpc.jobs import survey
from hpc.jobs.launch import find_launches
from hpc.jobs.site import Site
from hpc.run.profiles import commands_of, digest_of, is_trusted
from hpc.run.request import Request
from hpc.sweeps import campaign_record
from observables.experiment import held_files
from observables.store import trust, user_files
from observables.support.errors import UserError


def obtain(flags: argparse.Namespace, request: Request) -> None:
    """Record what the flags trust, and raise `UserError` if the request would run anything else."""
    is_dry_run = getattr(flags, "dry_run", False)
    trust.grant(_trusted_by(flags, request), lasting=not is_dry_run)
    site = request.resources.site
    if site and not is_trusted(site, request.root):
        raise UserError(_about_the_plan(site))
    if is_dry_run:  # It runs none of a root's code.
        return
    # What this process holds was read from beside a sweep file that the user named.
    doubtful = [
        entry
        for entry in request.distinct_entries
        if not all(map(held_files.is_held, user_files.untrusted(entry.condition)))
    ]
    if doubtful:  # The launch would be refused too, but only once the manifest has changed.
        statuses = survey.take(request.root, request.sweep, doubtful).statuses
        due = [status.entry.condition for status in statuses if status.is_due(request.retrain)]
        user_files.check_trusted(request.root, due)


def _trusted_by(flags: argparse.Namespace, request: Request) -> list[str]:
    digests = []
    site = request.resources.site
    if site and commands_of(site) and (flags.site or flags.trust_code):
        digests.append(digest_of(site, request.root))
    if proven := _proven_by_launch(request):
        digests.append(digest_of(proven, request.root))
    if flags.trust_code:
        going = campaign_record.read(request.root, request.sweep)
        for entry in (*request.entries, *(going.asked if going else ())):
            digests += user_files.runnable(entry.condition)
    return digests


def _proven_by_launch(request: Request) -> Site | None:
    """Return the plan's profile if it has no mark in this root, but is provably this user's.

    Either the root was renamed, or the plan is older than the marks. They must have queued the
    sweep's latest job with it, from this very folder. The author of a copy can write any record,
    but cannot know which inode the copy will get.
    """
    plan = request.earlier
    site = plan.on_slurm.site if plan.on_slurm else None
    if site is None or is_trusted(site, request.root):
        return None
    launches = find_launches(request.root, request.sweep)
    queued = [launch for launch in launches if launch.kind != "local"]
    if not queued:
        return None
    launch = queued[-1]
    folder = launch.folder.lstat()
    if launch.inode != folder.st_ino or not launch.uid == folder.st_uid == os.getuid():
        return None
    root_then = Path(launch.root_then)
    was_trusted = is_trusted(site, root_then) if plan.is_marked else root_then == request.root
    return site if was_trusted and launch.tasks().resources.site == site else None


def _about_the_plan(site: Site) -> str:
    # As JSON, a control character cannot hide a line from the reader.
    lines = [f"    {key} = {json.dumps(value)}" for key, value in commands_of(site).items()]
    return "\n".join(
        [
            "its stored site profile can run commands, and you did not submit it in this root:",
            *lines,
            "To run them, add --trust-code. Or say where to train, with --site or --local",
        ]
    )
