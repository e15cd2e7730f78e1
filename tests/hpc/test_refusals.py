"""A command that Slurm refuses changes nothing."""

import os

import pytest
from helpers import snapshot
from simulated_campaign import ON_CPUS, User

from hpc.jobs import scheduler, survey
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.run import saved_resources
from hpc.sweeps import campaign_record
from observables import UserError
from observables.store import manifest

ON_SLURM = ("--partition", "a100", *ON_CPUS)
DENIED = "scancel: error: Kill job error on job id 5: Access/permission denied"


@pytest.fixture
def user(project):
    with User.of(project) as made:
        yield made


def protect_the_queued_jobs(user, monkeypatch):
    """Have Slurm refuse to cancel the jobs that it has now, and return their ids."""
    queued = set(user.slurm.jobs)
    protected = queued | {job_id.partition("_")[0] for job_id in queued}

    def run(cluster, program, *arguments, **options):
        if program == "scancel" and protected.intersection(arguments):
            raise SchedulerError(DENIED)
        return user.slurm.run(cluster, program, *arguments, **options)

    monkeypatch.setattr(scheduler, "_run", run)
    return queued


@pytest.mark.parametrize("budget", [[], ["--budget", 1]])
def test_a_second_user_can_neither_cancel_nor_move_the_jobs(user, monkeypatch, capsys, budget):
    user.run("submit", user.project.sweep(primes=[7, 11]), *ON_SLURM, *budget)
    with monkeypatch.context() as patch:
        queued = protect_the_queued_jobs(user, patch)
        second_user = os.getuid() + 1
        patch.setattr(os, "getuid", lambda: second_user)
        before = snapshot(user.root)
        with pytest.raises(UserError, match="permission denied"):
            user.run("cancel", "tiny")
        assert snapshot(user.root) == before
        edited = user.project.sweep(primes=[7, 11] if budget else [7])
        with pytest.raises(UserError, match="another user's jobs"):
            user.run("submit", edited, *ON_SLURM, "--time", 9, *(budget and ["--budget", 2]))
        assert snapshot(user.root) == before
        assert user.run("resume", "--site", user.project.site(time_minutes=9)) == 1
    assert "another user's jobs" in capsys.readouterr().err
    assert set(user.slurm.jobs) == queued
    assert snapshot(user.root).keys() == before.keys()
    assert saved_resources.read(user.root, "tiny").on_slurm.site.time_minutes == 120


def test_a_move_is_undone_if_the_earlier_jobs_cannot_be_cancelled(user, monkeypatch):
    user.run("submit", user.project.sweep(primes=[7, 11]), *ON_SLURM)
    with monkeypatch.context() as patch:
        queued = protect_the_queued_jobs(user, patch)
        assert user.run("resume", "--time", 9) == 1
    assert set(user.slurm.jobs) == queued
    assert saved_resources.read(user.root, "tiny").on_slurm.site.time_minutes == 120
    statuses = survey.take(user.root, "tiny", manifest.read(user.root, "tiny").entries).statuses
    assert [status.state for status in statuses] == ["queued"] * 2


def test_a_cancelled_campaign_stays_so_if_its_resume_is_refused(user):
    user.submit(user.project.sweep(), 100, *ON_SLURM)
    user.run("cancel", "tiny")
    assert user.run("resume", "--partition", "refusing") == 1
    assert campaign_record.ending(user.root, "tiny") == "cancelled"
    assert user.run("resume") == 0
    assert campaign_record.ending(user.root, "tiny") is None


def test_a_closing_job_stays_if_its_successor_is_refused(user):
    user.run("submit", user.project.sweep(), *ON_SLURM)
    site = user.project.site(report__partition="refusing")
    assert user.run("resume", "--site", site) == 1
    assert [job.launch.kind for job in user.slurm.jobs.values()] == ["report", "array"]


@pytest.mark.parametrize("status", [0, 1])
def test_a_complaint_of_scancel_is_a_refusal_only_if_the_job_goes_on(project, monkeypatch, status):
    project.stand_in("scancel", f"echo '{DENIED}' >&2; exit {status}")
    project.stand_in("squeue", "echo '5_0|RUNNING|a|None'; echo '6|COMPLETING|a|None'")
    monkeypatch.setenv("PATH", project.env["PATH"])
    scheduler.cancel([Job("6", "RUNNING", "a"), Job("7", "RUNNING", "a")])
    with pytest.raises(SchedulerError, match="permission denied"):
        scheduler.cancel([Job("5_0", "RUNNING", "a")])
