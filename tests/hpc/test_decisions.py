"""What a submit decides, from states that are written down here. No file or job is involved."""

import dataclasses
from pathlib import Path

import pytest
from helpers import tiny_condition

from hpc.jobs.claims import Claim
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Options, Resources
from hpc.jobs.scheduler import Job
from hpc.jobs.site import Site
from hpc.jobs.survey import Status
from hpc.run.decide import (
    CancelJobs,
    QueueClosingJob,
    QueueTasks,
    SaveOverrides,
    TrainLocally,
    decide,
)
from hpc.run.request import Request
from hpc.run.saved_resources import SavedResources
from hpc.run.sweep_state import LiveLaunch, SweepState
from observables.experiment.entry import Entry
from observables.store.condition_file import Progress

ROOT = Path("/no/such/root")
HERE = Resources(None, Options())
SLURM = Resources(Site(max_running=5), Options())
ELSEWHERE = Resources(Site(partition="other", max_running=5), Options())
A = Entry(tiny_condition(7), 3)
B = Entry(tiny_condition(11), 3)


def array(entries, job_state="PENDING", sweep="mine"):
    launch = Launch(ROOT / "launches" / sweep, sweep, "array", "host", 1, 0)
    jobs = [Job(f"9_{task}", job_state, launch.job_name) for task in range(len(entries))]
    tasks = frozenset(range(len(entries)) if sweep == "mine" else ())
    return LiveLaunch(launch, entries, SLURM, jobs, holding=tasks, unsettled=tasks)


def status(entry, state="waiting", live=None, task=0, **more):
    holder = {"launch": live.launch, "task": task, "jobs": (live.jobs[task],)} if live else {}
    return Status(entry, Claim(ROOT, entry.condition.key, 1), state, Progress(), **holder, **more)


def decided(statuses, launches=(), resources=SLURM, overrides=None, campaign=False, **flags):
    entries = [given.entry for given in statuses]
    asked = {entry.condition.key: entry.seeds for entry in entries}
    by_name = {live.launch.name: live for live in launches}
    state = SweepState(statuses, asked, by_name, overrides or {}, [], campaign)
    return decide(Request(ROOT, "mine", entries, resources, SavedResources(), **flags), state)


@pytest.mark.parametrize("state", ["waiting", "interrupted", "failed"])
def test_only_what_is_neither_done_nor_alive_is_launched(state):
    statuses = [status(A, "done"), status(B, state)]
    assert decided(statuses, resources=HERE) == [TrainLocally(statuses[1:])]
    assert decided(statuses) == [QueueTasks(statuses[1:], [], 5), QueueClosingJob()]


def test_a_damaged_file_is_never_trained_and_a_lost_one_only_on_request():
    statuses = [status(A, "failed", blocked=True), status(B, "done", outlived_file=True)]
    assert decided(statuses, resources=HERE) == []
    assert decided(statuses, resources=HERE, retrain=True) == [TrainLocally(statuses[1:])]


def test_new_tasks_get_what_earlier_ones_leave_of_the_throttle():
    live = array([A])
    queueing, _ = decided([status(A, "queued", live), status(B)], [live])
    assert queueing.max_running == 4


@pytest.mark.parametrize(("job_state", "moves"), [("PENDING", True), ("RUNNING", False)])
def test_new_resources_move_only_the_tasks_that_have_not_started(job_state, moves):
    live = array([A], job_state)
    statuses = [status(A, "queued", live)]
    assert decided(statuses, [live], ELSEWHERE) == []
    assert decided(statuses, [live], SLURM, new_resources=True) == []
    moving = [QueueTasks([], statuses, 5), QueueClosingJob()]
    assert decided(statuses, [live], ELSEWHERE, new_resources=True) == (moving if moves else [])


def test_more_seeds_become_an_override_once():
    live = array([A])
    overrides = {"slurm": {A.condition.key: 8}}
    statuses = [status(dataclasses.replace(A, seeds=8), "queued", live)]
    assert decided(statuses, [live]) == [SaveOverrides(overrides)]
    assert decided(statuses, [live], overrides={"mine": overrides}) == []


def test_a_dropped_condition_is_cancelled_unless_another_sweep_wants_it():
    live = array([A, B])
    statuses = [status(A, "queued", live)]
    withdrawal = SaveOverrides({"slurm": {B.condition.key: 0}})
    assert decided(statuses, [live]) == [withdrawal, CancelJobs(live.jobs[1:], [B])]
    theirs = {"theirs": {"slurm": {B.condition.key: 2}}}
    assert decided(statuses, [live], overrides=theirs) == [withdrawal]


def test_a_campaign_whose_round_is_in_another_sweeps_job_gets_a_closing_job():
    live = array([A], sweep="theirs")
    statuses = [status(A, "queued", live)]
    wanted = SaveOverrides({"slurm": {A.condition.key: 3}})
    assert decided(statuses, [live]) == [wanted]
    assert decided(statuses, [live], campaign=True) == [QueueClosingJob()]


def test_the_dry_run_prints_the_actions_that_a_submit_then_takes(project):
    sweep = project.sweep(primes=[7, 11])
    project.train(sweep, "--primes", 7)
    assert "A submit would train 1 conditions on this machine." in project.train(sweep, "--dry-run")
    assert "1 conditions done, 0 queued or running, 1 to train" in project.train(sweep)
    assert "A submit would launch nothing." in project.train(sweep, "--dry-run")
