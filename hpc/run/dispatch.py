"""Bringing a sweep's tasks into line with what is asked for: the core of submit and resume."""

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpc.config import plan as plans
from hpc.config.plan import Plan, Remembered
from hpc.jobs import amendments, campaign, scheduler
from hpc.jobs.reconcile import Reconciliation
from hpc.jobs.survey import Standing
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
    plan: Plan
    earlier: Remembered
    new_resources: bool = False
    """Whether the user has just asked for these, so that waiting tasks should have them too."""
    retrain: bool = False


class Outcome(NamedTuple):
    ok: bool
    needs_watching: bool


def check(plan: Plan) -> None:
    if plan.site and not scheduler.is_installed():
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
    root, sweep, plan = request.root, request.sweep, request.plan
    if request.earlier == Remembered():  # Even if it is refused, a first plan displaces none.
        plans.remember(root, sweep, request.earlier, plan)
    state = _amended(request)
    _cancel_strays(state)
    todo = _after_reuse(request, state.to_launch(request.retrain))
    may_move = request.new_resources and plan.site is not None
    moving = state.to_move(plan) if may_move else []
    standings = state.found.standings
    is_sound = _describe(request, standings, len(todo), len(moving))
    is_alive = any(each.is_alive for each in standings)
    if plan.site is None:
        ok = not todo or _train_here(request, todo)
    elif todo or moving:
        ok = _queue(request, todo + moving, standings)
    else:
        # A round that is in other sweeps' jobs still needs somebody to start the next.
        lacks_one = (
            is_alive and campaign.is_going(root, sweep) and not state.has_waiting_closing_job
        )
        must_move = may_move and state.closing_job_must_move(plan)
        ok = not (lacks_one or must_move) or _queue_closing_job(request, [])
    return Outcome(ok and is_sound, is_alive or bool(todo and plan.site) or not ok)


def _reconcile(request: Request, entries: Sequence[Entry]) -> Reconciliation:
    # Two variants may turn out to be one condition.
    unique = {entry.condition.key: entry for entry in sorted(entries, key=lambda each: each.seeds)}
    state = Reconciliation(request.root, request.sweep, list(unique.values()))
    if error := state.found.activity.error:
        raise UserError(
            f"{error}\nNothing more was launched, because jobs of {request.sweep} may be alive. "
            "Try again when Slurm answers. Away from the cluster, work in a copy of the root, "
            f"after `python -m hpc.cancel {request.sweep}`"
        )
    return state


def _amended(request: Request) -> Reconciliation:
    state = _reconcile(request, request.entries)
    if (wanted := state.amendments()) == amendments.read(request.root, request.sweep):
        return state
    amendments.write(request.root, request.sweep, wanted)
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


def _after_reuse(request: Request, todo: list[Standing]) -> list[Standing]:
    """Finish what needs no training. Returns the rest."""
    found = reuse.assess(request.root, [standing.entry for standing in todo])
    for line in reuse.describe(request.root, found, request.plan):
        print(line, flush=True)
    whole = [standing for standing, each in zip(todo, found, strict=True) if each.is_whole]
    done = reuse.take_over(request.root, request.sweep, whole) if whole else set()
    return [standing for standing in todo if standing.entry not in done]


def _describe(request: Request, standings: list[Standing], todo: int, moving: int) -> bool:
    """False if a file stands in the way."""
    alive = sum(standing.is_alive for standing in standings)
    blocked = [standing for standing in standings if standing.blocked]
    done = len(standings) - todo - alive - len(blocked)
    print(f"{request.sweep}: {done} conditions done, {alive} queued or running, {todo} to train.")
    if moving:
        print(f"{moving} of them have not started, and are queued again with the new resources.")
    elif request.new_resources and alive:
        print("Those that are alive keep their resources; to change them, cancel and resume.")
    if not request.retrain and (gone := sum(standing.outlived_file for standing in standings)):
        print(f"The files of {gone} are gone; their results are kept. --retrain trains them again.")
    finished = [standing.entry for standing in standings if standing.state == "done"]
    if lacking := reuse.count_lacking_snapshots(request.root, finished):
        print(f"{lacking} were trained without these snapshots; to get them, use another --root.")
    for standing in blocked:
        print(f"error: {standing.entry.label}: {standing.reason}", file=sys.stderr)
    return not blocked


def _train_here(request: Request, todo: list[Standing]) -> bool:
    from hpc.run import local

    def remember() -> None:
        plans.remember(request.root, request.sweep, request.earlier, request.plan)

    return local.run(request.root, request.sweep, todo, request.plan, remember)


def _queue(request: Request, todo: list[Standing], standings: list[Standing]) -> bool:
    from hpc.run import cluster

    site, keys = request.plan.site, {standing.claim.key for standing in todo}
    assert site is not None
    if site.lead_seconds < site.warning_seconds:
        print(f"The time limit is short, so tasks are warned {site.lead_seconds} s before it.")
    # Earlier jobs keep their own throttle, so the new ones get what is left of it.
    staying = {job for each in standings if each.claim.key not in keys for job in each.jobs}
    room = max(1, site.max_running - len(staying))
    ids, all_in = cluster.queue_tasks(request.root, request.sweep, todo, request.plan, room)
    return (not ids or _queue_closing_job(request, ids)) and all_in


def _queue_closing_job(request: Request, new_jobs: list[str]) -> bool:
    """The last step of every launch on Slurm."""
    from hpc.run import cluster

    root, sweep, plan = request.root, request.sweep, request.plan
    if new_jobs:
        plans.remember(root, sweep, request.earlier, plan)
    state = _reconcile(request, manifest.read(root, sweep).entries)
    _cancel_strays(state)  # The tasks whose conditions have just been moved.
    # The report also waits for earlier jobs, and for other sweeps' that share conditions.
    jobs = {job for standing in state.found.standings for job in standing.jobs}
    after = {job.array_id for job in jobs if plan.site and job.cluster == plan.site.cluster}
    replaced = [job for job in state.found.closing_jobs if job.state == "PENDING"]
    return cluster.queue_closing_job(root, sweep, plan, sorted({*after, *new_jobs}), replaced)
