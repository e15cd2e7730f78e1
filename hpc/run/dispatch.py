"""Carrying out a submit or a resume: read the sweep's state, decide, and take the actions.

Wherever the state is read again, a comment says what change or race it guards against.
"""

import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from hpc.jobs import overrides, scheduler
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Resources
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.jobs.survey import Status
from hpc.run import decide, prices, reuse, saved_resources, sweep_state
from hpc.run.decide import (
    Action,
    CancelJobs,
    FinishFromRelatives,
    QueueClosingJob,
    QueueTasks,
    SaveOverrides,
    TrainLocally,
)
from hpc.run.request import Request
from hpc.run.saved_resources import SavedResources
from hpc.run.sweep_state import SweepState
from hpc.sweeps import campaign_record
from observables.experiment.entry import Entry
from observables.store import layout, manifest, user_files
from observables.support.errors import UserError

A = TypeVar("A", bound=Action)

_MOST_NAMED = 20


class Outcome(NamedTuple):
    """How a submit or a resume went."""

    ok: bool
    """Whether every condition is now done, or in the hands of a live task."""
    needs_watching: bool
    """Whether there is still something for `hpc.status` to show."""


def check_for_slurm(resources: Resources) -> None:
    """Raise `UserError` if these resources need Slurm, and this machine has none."""
    if resources.site and not scheduler.is_installed():
        raise UserError(
            "sbatch was not found, so there is no Slurm here; submit from a login node, set "
            "slurm_bin in the site profile, or use --local or --dry-run"
        )


def dispatch(*requests: Request) -> bool:
    """Carry out one sweep's request or one group's, and say what the user can do next.

    Returns `Outcome.ok`.
    """
    outcome = carry_out(*requests)
    for request in requests:
        if request.resources.site is None:
            _write_tables(request)
    say_what_is_next(requests[0], outcome)
    return outcome.ok


def _write_tables(request: Request) -> None:
    from fss.data import sweep_tables  # It loads pandas.

    try:
        sweep_tables.aggregate(request.root, manifest.read(request.root, request.sweep))
    except UserError as error:  # The training is stored, and a report makes the tables too.
        print(f"warning: the tables were not written: {error}", file=sys.stderr)


def say_what_is_next(request: Request, outcome: Outcome) -> None:
    root, sweep = request.root, request.group or request.sweep
    is_usual = root == Path(layout.DEFAULT_ROOT).resolve()
    where = "" if is_usual else f" --root {shlex.quote(str(root))}"
    if outcome.needs_watching:
        print(f"Next: python -m hpc.status {sweep}{where}")
        print(f"If tasks stop: python -m hpc.resume{where}")
    print(f"For the verdict: python -m fss.report {sweep}{where}")


def carry_out(*requests: Request) -> Outcome:
    """Bring the tasks of sweeps, whose manifests are already written, into line with requests.

    The sweeps share one closing job, which is queued last.
    """
    for request in requests:
        if request.earlier == SavedResources():  # Even if they are refused, these displace none.
            _save_resources(request)
    outcomes: list[Outcome] = []
    closing: list[Request] = []
    ahead: set[str] = set()
    try:
        for request in requests:
            outcome, new_jobs = _launch(request)
            outcomes.append(outcome)
            if new_jobs is not None:
                ahead |= _jobs_to_wait_for(request).union(new_jobs)
                closing.append(request)
    except UserError:
        if closing:  # What is already queued still gets its report.
            _queue_closing_job(closing[0], requests, ahead)
        raise
    is_closed = not closing or _queue_closing_job(closing[0], requests, ahead)
    ok = is_closed and all(outcome.ok for outcome in outcomes)
    return Outcome(ok, needs_watching=not ok or any(x.needs_watching for x in outcomes))


def _launch(request: Request) -> tuple[Outcome, list[str] | None]:
    """Take all of a request's actions but the queueing of its closing job.

    Returns the outcome, and the new jobs that a closing job must follow, or None if none is needed.
    """
    state, actions = _prepare(request)
    _print_summary(request, state, actions)
    ok, new_jobs, to_follow = not any(status.blocked for status in state.statuses), None, None
    for action in actions:
        match action:
            case CancelJobs():
                _cancel(action)
            case TrainLocally():
                ok &= _train_locally(request, action)
            case QueueTasks():
                new_jobs, are_all_queued = _queue_tasks(request, action)
                ok &= are_all_queued
            case QueueClosingJob() if new_jobs != []:  # Not if Slurm has just refused every task.
                to_follow = new_jobs or []
    is_alive = any(status.is_alive for status in state.statuses)
    return Outcome(ok, needs_watching=is_alive or new_jobs is not None), to_follow


def _prepare(request: Request) -> tuple[SweepState, list[Action]]:
    """Take the actions that can change what else is needed, and return what then remains."""
    state = _read(request)
    # A campaign's round may hold code that another user of the root has submitted meanwhile.
    due = [status.entry.condition for status in state.statuses if status.is_due(request.retrain)]
    user_files.check_trusted(request.root, due)
    actions = decide.decide(request, state)
    if foreign := decide.other_users_jobs(request.sweep, state, actions):
        _take_over(request, foreign)
        state = _read(request)  # Their conditions are free now.
        actions = decide.decide(request, state)
    if saving := _first(actions, SaveOverrides):
        overrides.write(request.root, request.sweep, saving.overrides)
        # A task may have ended between the first reading and this write, without seeing it. It
        # records its end before it looks at the overrides, so a second reading shows that.
        state = _read(request)
        actions = decide.decide(request, state)
    for line in reuse.describe(request.root, state.reuse, request.resources):
        print(line, flush=True)
    if finishing := _first(actions, FinishFromRelatives):
        done = reuse.finish(request.root, request.sweep, finishing.statuses)
        # A relative's file may have turned out to be damaged, and then that condition is trained.
        state = dataclasses.replace(state.assuming(done, "done"), reuse=[])
        actions = decide.decide(request, state)
    return state, actions


def make_way(request: Request, whole_sweep: Sequence[Entry]) -> None:
    """Before a submit stores anything, cancel the other users' jobs that it would displace.

    `whole_sweep` is what the manifest will hold. Raises `UserError` if Slurm refuses.
    """
    launches = Launch.of_sweep(request.root, request.sweep)
    if any(launch.address.is_another_users for launch in launches):
        state = sweep_state.read(request, whole_sweep)
        _take_over(
            request, decide.other_users_jobs(request.sweep, state, decide.decide(request, state))
        )


def _take_over(request: Request, jobs: list[Job]) -> None:
    """Cancel other users' jobs. Slurm lets few people do that, so it comes before any change."""
    try:
        scheduler.cancel(jobs, whole_arrays=False)
    except SchedulerError as error:
        raise UserError(
            f"{error}\nNothing was launched, because this would replace another user's jobs. Ask "
            f"them to run it, or `python -m hpc.cancel {request.sweep}`"
        ) from error


def _read(request: Request) -> SweepState:
    stored = manifest.read(request.root, request.sweep)
    state = sweep_state.read(request, stored.wanted)
    if stored.is_campaign and any(status.needs_launch for status in state.statuses):
        campaign_record.require(
            request.root, request.sweep
        )  # Without it, the tasks would have no meter.
    if state.slurm_error:
        raise UserError(
            f"{state.slurm_error}\nNothing more was launched, because jobs of {request.sweep} may "
            "be alive. Try again when Slurm answers. Away from the cluster, work in a copy of the "
            f"root, after `python -m hpc.cancel {request.sweep}`"
        )
    return state


def _first(actions: list[Action], kind: type[A]) -> A | None:
    return next((action for action in actions if isinstance(action, kind)), None)


def _print_summary(request: Request, state: SweepState, actions: list[Action]) -> None:
    statuses, queueing = state.statuses, _first(actions, QueueTasks)
    due = sum(status.is_due(request.retrain) for status in statuses)
    alive = sum(status.is_alive for status in statuses)
    blocked = [status for status in statuses if status.blocked]
    done = len(statuses) - due - alive - len(blocked)
    print(f"{request.sweep}: {done} conditions done, {alive} queued or running, {due} to train.")
    if moved := len(queueing.moved) if queueing else 0:
        print(f"{moved} of them have not started, and are queued again with the new resources.")
    elif request.new_resources and alive:
        print("Those that are alive keep their resources; to change them, cancel and resume.")
    if not request.retrain and (gone := sum(status.outlived_file for status in statuses)):
        print(f"The files of {gone} are gone; their results are kept. --retrain trains them again.")
    finished = [status.entry for status in statuses if status.state == "done"]
    if lacking := reuse.count_lacking_snapshots(request.root, finished):
        print(f"{lacking} were trained without these snapshots; to get them, use another --root.")
    shares = {x.entry: 1 - x.progress.share for x in statuses if x.is_due(request.retrain)}
    for line in prices.advice_on_cpus(request.root, shares, request.resources):
        print(line)
    for status in blocked:
        print(f"error: {status.entry.label}: {status.reason}", file=sys.stderr)


def _cancel(action: CancelJobs) -> None:
    if labels := [entry.label for entry in action.unwanted]:
        more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
        print(
            f"Cancelling {len(labels)} tasks that no sweep asks for any more: "
            f"{', '.join(labels[:_MOST_NAMED])}{more}."
        )
    scheduler.cancel(action.jobs, whole_arrays=False)


def _train_locally(request: Request, action: TrainLocally) -> bool:
    from hpc.run import local

    return local.run(
        request.root,
        request.sweep,
        action.statuses,
        request.resources,
        on_launch=lambda: _save_resources(request),
        start_meter=request.start_meter,
    )


def _queue_tasks(request: Request, action: QueueTasks) -> tuple[list[str], bool]:
    from hpc.run import cluster

    resources, site = request.resources, request.resources.site
    assert site is not None
    if site.lead_seconds < site.warning_seconds:
        print(f"The time limit is short, so tasks are warned {site.lead_seconds} s before it.")
    job_ids, are_all_queued = cluster.queue_tasks(
        request.root, request.sweep, action.statuses, resources, action.max_running, action.after
    )
    if job_ids and action.moved:
        _give_up_earlier_jobs(request, action.moved, job_ids)
    if job_ids:
        _save_resources(request)
    return job_ids, are_all_queued


def _give_up_earlier_jobs(request: Request, moved: list[Status], job_ids: list[str]) -> None:
    """Cancel the jobs that tasks were moved from. If Slurm refuses, undo the move."""
    state = _read(request)  # It shows which jobs have no task left.
    try:
        if cancellation := decide.cancellation_for(request.sweep, state):
            _cancel(cancellation)
    except SchedulerError:
        new = [job for x in state.launches.values() for job in x.jobs if job.array_id in job_ids]
        now = {status.entry: status for status in state.statuses}
        for status in moved:
            if status.launch and set(now[status.entry].jobs).intersection(new):
                now[status.entry].claim.pass_to(status.launch, status.task)
        scheduler.cancel(new)
        raise


def _jobs_to_wait_for(request: Request) -> set[str]:
    """Return the ids of the jobs that train a sweep, and cancel those that tasks have left."""
    root, sweep, site = request.root, request.sweep, request.resources.site
    assert site is not None
    # The whole sweep is read again. The closing job must also wait for the part that this request
    # leaves out, and for whatever another submit has queued since the first reading.
    state = _read(dataclasses.replace(request, entries=manifest.read(root, sweep).wanted))
    if cancellation := decide.cancellation_for(sweep, state):
        _cancel(cancellation)
    jobs = {job for status in state.statuses for job in status.jobs}
    return {job.array_id for job in jobs if job.cluster == site.cluster}


def _queue_closing_job(owner: Request, requests: Sequence[Request], ahead: set[str]) -> bool:
    """Queue `owner`'s closing job behind the jobs `ahead`, in place of the sweeps' waiting ones."""
    from hpc.run import cluster

    root, site = owner.root, owner.resources.site
    assert site is not None
    replaced: list[Job] = []
    for request in requests:
        state = _read(dataclasses.replace(request, entries=(), group=""))
        replaced += decide.waiting_closing_jobs(request.sweep, state)
    if owner.group:
        # It also follows the other closing jobs, so that the last report is the complete one.
        jobs = set(sweep_state.jobs_of_every_group(root)).difference(replaced)
        ahead = ahead | {job.array_id for job in jobs if job.cluster == site.cluster}
    return cluster.queue_closing_job(root, owner.sweep, owner.resources, sorted(ahead), replaced)


def _save_resources(request: Request) -> None:
    saved_resources.remember(request.root, request.sweep, request.earlier, request.resources)
