"""Bringing a sweep's tasks into line with what is asked for: the core of submit and resume."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpc.config import resources as saved_resources
from hpc.config.resources import Resources, SavedResources
from hpc.jobs import campaign, overrides, scheduler
from hpc.jobs.reconcile import Reconciliation
from hpc.jobs.survey import Status
from hpc.run import reuse
from observables.files import layout, manifest
from observables.files.manifest import Entry
from observables.support.errors import UserError

_MOST_NAMED = 20


@dataclass(frozen=True)
class Request:
    root: Path
    sweep: str
    entries: Sequence[Entry]
    resources: Resources
    earlier: SavedResources
    new_resources: bool = False
    """Whether the user has just asked for these, so that waiting tasks should have them too."""
    retrain: bool = False


class Outcome(NamedTuple):
    ok: bool
    needs_watching: bool


def check(resources: Resources) -> None:
    if resources.site and not scheduler.is_installed():
        raise UserError(
            "sbatch was not found, so there is no Slurm here; submit from a login node, or use "
            "--local or --dry-run"
        )


def dispatch(request: Request) -> bool:
    """True if every condition is now done or in good hands."""
    outcome = carry_out(request)
    say_what_is_next(request, outcome)
    return outcome.ok


def say_what_is_next(request: Request, outcome: Outcome) -> None:
    root, sweep = request.root, request.sweep
    is_usual = root == Path(layout.DEFAULT_ROOT).resolve()
    where = "" if is_usual else f" --root {shlex.quote(str(root))}"
    if outcome.needs_watching:
        print(f"Next: python -m hpc.status {sweep}{where}")
        print(f"If tasks stop: python -m hpc.resume{where}")
    print(f"For the verdict: python -m fss.report {sweep}{where}")


def carry_out(request: Request) -> Outcome:
    root, sweep, resources = request.root, request.sweep, request.resources
    if request.earlier == SavedResources():  # Even if it is refused, a first plan displaces none.
        saved_resources.remember(root, sweep, request.earlier, resources)
    state = _amended(request)
    _cancel_strays(state)
    todo = _after_reuse(request, state.to_launch(request.retrain))
    may_move = request.new_resources and resources.site is not None
    moving = state.to_move(resources) if may_move else []
    statuses = state.found.statuses
    is_sound = _describe(request, statuses, len(todo), len(moving))
    is_alive = any(each.is_alive for each in statuses)
    if resources.site is None:
        ok = not todo or _train_here(request, todo)
    elif todo or moving:
        ok = _queue(request, todo + moving, statuses)
    else:
        # A round that is in other sweeps' jobs still needs somebody to start the next.
        lacks_one = (
            is_alive and campaign.is_going(root, sweep) and not state.has_waiting_closing_job
        )
        must_move = may_move and state.closing_job_must_move(resources)
        ok = not (lacks_one or must_move) or _queue_closing_job(request, [])
    return Outcome(ok and is_sound, is_alive or bool(todo and resources.site) or not ok)


def _reconcile(request: Request, entries: Sequence[Entry]) -> Reconciliation:
    # Two variants may turn out to be one condition.
    unique = {entry.condition.key: entry for entry in sorted(entries, key=lambda each: each.seeds)}
    state = Reconciliation(request.root, request.sweep, list(unique.values()))
    if error := state.found.liveness.error:
        raise UserError(
            f"{error}\nNothing more was launched, because jobs of {request.sweep} may be alive. "
            "Try again when Slurm answers. Away from the cluster, work in a copy of the root, "
            f"after `python -m hpc.cancel {request.sweep}`"
        )
    return state


def _amended(request: Request) -> Reconciliation:
    state = _reconcile(request, request.entries)
    if (wanted := state.overrides()) == overrides.read(request.root, request.sweep):
        return state
    overrides.write(request.root, request.sweep, wanted)
    # A task that ended just too early to see them has said so by now.
    return _reconcile(request, request.entries)


def _cancel_strays(state: Reconciliation) -> None:
    strays = state.strays()
    if labels := [entry.label for entry in strays.unwanted]:
        more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
        print(
            f"Cancelling {len(labels)} tasks that no sweep asks for any more: "
            f"{', '.join(labels[:_MOST_NAMED])}{more}."
        )
    scheduler.cancel(strays.jobs, whole_arrays=False)


def _after_reuse(request: Request, todo: list[Status]) -> list[Status]:
    """Finish what needs no training. Returns the rest."""
    found = reuse.assess(request.root, [status.entry for status in todo])
    for line in reuse.describe(request.root, found, request.resources):
        print(line, flush=True)
    whole = [status for status, each in zip(todo, found, strict=True) if each.is_whole]
    done = reuse.take_over(request.root, request.sweep, whole) if whole else set()
    return [status for status in todo if status.entry not in done]


def _describe(request: Request, statuses: list[Status], todo: int, moving: int) -> bool:
    """False if a file stands in the way."""
    alive = sum(status.is_alive for status in statuses)
    blocked = [status for status in statuses if status.blocked]
    done = len(statuses) - todo - alive - len(blocked)
    print(f"{request.sweep}: {done} conditions done, {alive} queued or running, {todo} to train.")
    if moving:
        print(f"{moving} of them have not started, and are queued again with the new resources.")
    elif request.new_resources and alive:
        print("Those that are alive keep their resources; to change them, cancel and resume.")
    if not request.retrain and (gone := sum(status.outlived_file for status in statuses)):
        print(f"The files of {gone} are gone; their results are kept. --retrain trains them again.")
    finished = [status.entry for status in statuses if status.state == "done"]
    if lacking := reuse.count_lacking_snapshots(request.root, finished):
        print(f"{lacking} were trained without these snapshots; to get them, use another --root.")
    for status in blocked:
        print(f"error: {status.entry.label}: {status.reason}", file=sys.stderr)
    return not blocked


def _train_here(request: Request, todo: list[Status]) -> bool:
    from hpc.run import local

    def remember() -> None:
        saved_resources.remember(request.root, request.sweep, request.earlier, request.resources)

    return local.run(request.root, request.sweep, todo, request.resources, remember)


def _queue(request: Request, todo: list[Status], statuses: list[Status]) -> bool:
    from hpc.run import cluster

    site, keys = request.resources.site, {status.claim.key for status in todo}
    assert site is not None
    if site.lead_seconds < site.warning_seconds:
        print(f"The time limit is short, so tasks are warned {site.lead_seconds} s before it.")
    # Earlier jobs keep their own throttle, so the new ones get what is left of it.
    staying = {job for each in statuses if each.claim.key not in keys for job in each.jobs}
    room = max(1, site.max_running - len(staying))
    ids, all_in = cluster.queue_tasks(request.root, request.sweep, todo, request.resources, room)
    return (not ids or _queue_closing_job(request, ids)) and all_in


def _queue_closing_job(request: Request, new_jobs: list[str]) -> bool:
    """The last step of every launch on Slurm."""
    from hpc.run import cluster

    root, sweep, resources = request.root, request.sweep, request.resources
    if new_jobs:
        saved_resources.remember(root, sweep, request.earlier, resources)
    state = _reconcile(request, manifest.read(root, sweep).entries)
    _cancel_strays(state)  # The tasks whose conditions have just been moved.
    # The report also waits for earlier jobs, and for other sweeps' that share conditions.
    jobs = {job for status in state.found.statuses for job in status.jobs}
    after = {
        job.array_id for job in jobs if resources.site and job.cluster == resources.site.cluster
    }
    replaced = [job for job in state.found.closing_jobs if job.state == "PENDING"]
    return cluster.queue_closing_job(root, sweep, resources, sorted({*after, *new_jobs}), replaced)
