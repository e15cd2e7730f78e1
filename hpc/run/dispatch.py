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
from hpc.jobs.launch import find_launches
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


class _Launched(NamedTuple):
    """How one request went, up to the queueing of its closing job."""

    outcome: Outcome
    job_ids: list[str]
    """The jobs that were queued for it."""
    needs_closing_job: bool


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
    root = request.root
    sweep = request.group or request.sweep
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
        # Resources are otherwise saved only once they are in use. A sweep's first ones displace
        # none, so they are saved even if Slurm then refuses them.
        if request.earlier == SavedResources():
            _save_resources(request)
    outcomes = []
    owner = None  # The first request that needs the closing job.
    ahead: set[str] = set()  # The jobs that the closing job must follow.
    try:
        for request in requests:
            launched = _launch(request)
            outcomes.append(launched.outcome)
            if launched.needs_closing_job:
                ahead.update(launched.job_ids, _jobs_to_wait_for(request))
                owner = owner or request
    except UserError:
        if owner:  # What is already queued still gets its report.
            _queue_closing_job(owner, requests, ahead)
        raise
    ok = all(outcome.ok for outcome in outcomes)
    if owner:
        ok &= _queue_closing_job(owner, requests, ahead)
    needs_watching = not ok or any(outcome.needs_watching for outcome in outcomes)
    return Outcome(ok, needs_watching)


def _launch(request: Request) -> _Launched:
    """Take all of a request's actions but the queueing of its closing job."""
    state, actions = _prepare(request)
    _print_summary(request, state, actions)
    ok = not any(status.blocked for status in state.statuses)
    needs_watching = any(status.is_alive for status in state.statuses)
    needs_closing_job = QueueClosingJob() in actions
    job_ids: list[str] = []
    if cancellation := _first(actions, CancelJobs):
        _cancel(cancellation)
    if training := _first(actions, TrainLocally):
        ok &= _train_locally(request, training)
    if queueing := _first(actions, QueueTasks):
        job_ids, are_all_queued = _queue_tasks(request, queueing)
        ok &= are_all_queued
        needs_watching = True
        if not job_ids:  # Slurm has refused every task.
            needs_closing_job = False
    return _Launched(Outcome(ok, needs_watching), job_ids, needs_closing_job)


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
    launches = find_launches(request.root, request.sweep)
    if any(launch.address.is_another_users for launch in launches):
        state = sweep_state.read(request, whole_sweep)
        actions = decide.decide(request, state)
        _take_over(request, decide.other_users_jobs(request.sweep, state, actions))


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
    statuses = state.statuses
    due = [status for status in statuses if status.is_due(request.retrain)]
    alive = sum(status.is_alive for status in statuses)
    blocked = [status for status in statuses if status.blocked]
    done = len(statuses) - len(due) - alive - len(blocked)
    print(
        f"{request.sweep}: {done} conditions done, {alive} queued or running, {len(due)} to train."
    )
    queueing = _first(actions, QueueTasks)
    if queueing and queueing.moved:
        moved = len(queueing.moved)
        print(f"{moved} of them have not started, and are queued again with the new resources.")
    elif request.new_resources and alive:
        print("Those that are alive keep their resources; to change them, cancel and resume.")
    gone = sum(status.outlived_file for status in statuses)
    if gone and not request.retrain:
        print(f"The files of {gone} are gone; their results are kept. --retrain trains them again.")
    finished = [status.entry for status in statuses if status.state == "done"]
    if lacking := reuse.count_lacking_snapshots(request.root, finished):
        print(f"{lacking} were trained without these snapshots; to get them, use another --root.")
    shares = {status.entry: status.share_left for status in due}
    for line in prices.remarks(request.root, shares, request.resources):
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

    resources = request.resources
    site = resources.site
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
        _undo_move(state, moved, job_ids)
        raise


def _undo_move(state: SweepState, moved: list[Status], job_ids: list[str]) -> None:
    """Give the `moved` conditions back to their earlier tasks, and cancel the new jobs."""
    live_jobs = (job for live in state.launches.values() for job in live.jobs)
    new_jobs = [job for job in live_jobs if job.array_id in job_ids]
    statuses_now = {status.entry: status for status in state.statuses}
    for before in moved:
        now = statuses_now[before.entry]
        if before.launch and any(job in new_jobs for job in now.jobs):
            now.claim.pass_to(before.launch, before.task)
    scheduler.cancel(new_jobs)


def _jobs_to_wait_for(request: Request) -> set[str]:
    """Return the ids of the jobs that train a sweep, and cancel those that tasks have left."""
    # The whole sweep is read again. The closing job must also wait for the part that this request
    # leaves out, and for whatever another submit has queued since the first reading.
    whole = manifest.read(request.root, request.sweep)
    state = _read(dataclasses.replace(request, entries=whole.wanted))
    if cancellation := decide.cancellation_for(request.sweep, state):
        _cancel(cancellation)
    jobs = {job for status in state.statuses for job in status.jobs}
    return decide.ids_to_wait_for(jobs, request.resources)


def _queue_closing_job(owner: Request, requests: Sequence[Request], ahead: set[str]) -> bool:
    """Queue `owner`'s closing job behind the jobs `ahead`, in place of the sweeps' waiting ones."""
    from hpc.run import cluster

    root = owner.root
    replaced: list[Job] = []
    for request in requests:
        state = _read(dataclasses.replace(request, entries=(), group=""))
        replaced += decide.waiting_closing_jobs(request.sweep, state)
    if owner.group:
        # It also follows the other closing jobs, so that the last report is the complete one.
        jobs = set(sweep_state.jobs_of_every_group(root)).difference(replaced)
        ahead = ahead | decide.ids_to_wait_for(jobs, owner.resources)
    return cluster.queue_closing_job(root, owner.sweep, owner.resources, sorted(ahead), replaced)


def _save_resources(request: Request) -> None:
    saved_resources.remember(request.root, request.sweep, request.earlier, request.resources)
