"""Doing what the user meant, on a simulated and a real Slurm. Most jobs stay in the queue."""

import json
import shutil
import subprocess

import pytest
from cluster import wait_for
from helpers import Project

from hpc.jobs import causes, scheduler
from hpc.jobs.launch import Attempt
from hpc.jobs.scheduler import Address
from observables.store import layout


def submit(project, *flags, fails=False, **changes):
    where = flags or ("--partition", "closed")
    return project.run("hpc.submit", project.sweep(**changes), *where, fails=fails)


def queue(slurm, form="%P"):
    """Of the tasks, without the closing job."""
    rows = (
        line.split(" ", 1)
        for line in slurm.run("squeue", "-h", "-r", "-o", f"%i {form}").splitlines()
    )
    return [rest for job_id, rest in rows if "_" in job_id]


def test_only_a_launch_changes_the_plan_and_the_profile_outlives_a_local_run(any_slurm, project):
    submit(project, "--site", project.site(partition="closed", time_minutes=77), primes=[7, 11])
    assert "0 to train" in project.run("hpc.resume", "--local")
    project.run("hpc.cancel", "runs/tiny/")
    project.run("hpc.resume", "--partition", "typo", fails=True)
    project.run("hpc.submit", "tiny/", "--primes", 7, "--local", "--device", "cpu", "--no-compile")
    project.run("hpc.resume")
    assert project.states() == ["done", "queued"]
    assert queue(any_slurm, "%P %l") == ["closed 1:17:00"]


def test_a_local_sweep_does_not_resume_unasked_on_another_host_of_the_cluster(any_slurm, project):
    submit(project)
    project.run("hpc.cancel", "tiny")
    plan = {"format": 1, "site": None, "options": {}, "local": {"options": {}, "host": "gpu07"}}
    layout.plan(project.root, "tiny").write_text(json.dumps(plan))
    assert "it last ran on gpu07, so say where" in project.run("hpc.resume", fails=True)


def test_a_job_that_can_never_start_says_why_and_takes_new_resources(slurm, project):
    site = project.site(partition="short", constraint="fast", device="cpu")
    submit(project, "--site", site, "--no-compile")
    wait_for(lambda: "PartitionTimeLimit" in queue(slurm, "%r"))
    (row,) = project.status()
    assert row["state"] == "queued"
    assert "PartitionTimeLimit: it asks for too much time" in row["reason"]
    assert "The closing job" in project.run("hpc.status")

    project.run("hpc.resume", "--partition", "typo", fails=True)
    assert (project.states(), queue(slurm)) == (["queued"], ["short"])
    assert "queued again with the new resources" in project.run("hpc.resume", "--time", 9)
    assert set(slurm.run("squeue", "-h", "-t", "PD,R", "-o", "%l %f").splitlines()) == {"9:00 fast"}
    wait_for(lambda: not slurm.jobs(), 200)
    assert project.states() == ["done"]
    assert (project.root / "report" / "report.md").exists()
    assert "closing job" not in project.run("hpc.status")


def test_a_held_job_says_how_to_release_it(any_slurm, project):
    submit(project)
    any_slurm.run("scontrol", "uhold", any_slurm.jobs("-S", "i")[0])
    assert "it is held; run `scontrol release`" in project.run("hpc.status")


@pytest.mark.parametrize("packing", ["--no-pack", "--pack"])
def test_tasks_that_no_sweep_wants_are_named_and_cancelled(any_slurm, project, packing):
    flags = ("--partition", "closed", packing)
    submit(project, *flags, primes=[7, 11])
    submit(project, *flags, name="other", primes=[11])
    output = submit(project, *flags, primes=[7, 11], model__layers=2)
    assert "Cancelling 1 tasks that no sweep asks for any more: add p=7 f=0.6." in output
    assert project.states() == ["queued"] * 3
    assert len(any_slurm.jobs()) == (3 if packing == "--pack" else 4)


def test_a_root_knows_whose_jobs_are_whose(any_slurm, project, tmp_path):
    submit(project)
    copy = Project(tmp_path / "copy", any_slurm.env)
    shutil.copytree(project.root, copy.root)
    assert f"a copy of {project.root}" in copy.run("hpc.cancel", "tiny")
    assert (copy.states(), project.states()) == (["waiting"], ["queued"])
    project.root.rename(project.folder / "moved")
    assert "move it back, or cancel and resume" in project.run("hpc.status", "--root", "moved")
    assert "stopped 2 jobs" in project.run("hpc.cancel", "tiny", "--root", "moved")


def test_every_command_goes_to_the_cluster_of_the_launch(any_slurm, project):
    """The test cluster has no accounting, without which Slurm knows no other cluster."""
    record = project.folder / "calls"
    for program in ("squeue", "scancel", "scontrol"):
        script = f'echo {program} "$1" $SLURM_CLUSTERS >> {record}; shift'
        heading = "echo CLUSTER: far; " if program == "squeue" else ""
        project.stand_in(program, f'{script}; {heading}{any_slurm.program(program)} "$@"')
    noting = f'echo sbatch $(grep -o -e "--clusters=.*" "$1") >> {record}'
    sbatch = any_slurm.program("sbatch")
    project.stand_in("sbatch", f'{noting}; grep -v -e --clusters "$1" | {sbatch}')
    project.env["SLURM_CLUSTERS"] = "far"
    submit(project)
    project.env["SLURM_CLUSTERS"] = "near"
    assert "0 to train" in project.run("hpc.resume")
    project.run("hpc.cancel", "tiny")
    programs = ("sbatch", "squeue", "scancel", "scontrol")
    assert set(record.read_text().splitlines()) == {f"{name} --clusters=far" for name in programs}


def test_a_sites_refusal_is_shown_and_a_limit_on_time_is_not_taken_for_one_on_jobs(
    any_slurm, project
):
    limit = "QOSMaxWallDurationPerJobLimit: violates policy (job submit limit, size or time limits)"
    refusal = f"echo 'Use an allocation: see the guide'; echo '{limit}' >&2; exit 1"
    project.stand_in("sbatch", f"echo tried >> tries; {refusal}")
    assert "Use an allocation: see the guide" in submit(project, fails=True, primes=[7, 11, 13])
    assert (project.folder / "tries").read_text() == "tried\n"


def test_a_stalled_sbatch_is_spoken_of_and_given_up(project, monkeypatch, capsys):
    project.stand_in("sbatch", "echo 'temporarily unable to accept job' >&2; exec sleep 60")
    monkeypatch.setattr(scheduler, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(scheduler, "TIMEOUT_SECONDS", 3)
    with pytest.raises(scheduler.SchedulerError, match=r"timed out.*unable to accept job"):
        scheduler.submit(project.folder, project.env)
    assert "Ctrl-C is safe" in capsys.readouterr().err


def test_slurm_is_asked_about_its_owners_jobs_in_short_command_lines(monkeypatch):
    calls = []
    monkeypatch.setattr(
        scheduler, "_run", lambda *call: calls.append(call) or "1|PENDING|n7|x\n2|PENDING|other|x"
    )
    jobs = scheduler.live_jobs(Address(f"n{number}", "", 42) for number in range(40_000))
    assert [job.id for job in jobs] == ["1"]
    scheduler.cancel([scheduler.Job(str(number), "PENDING", "n") for number in range(2_500)])
    assert "--user=42" in calls[0]
    assert [len(" ".join(call)) < 10_000 for call in calls] == [True] * 4


@pytest.mark.parametrize(
    "words",
    [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=5.0.",
        "srun: error: node7: task 0: Out Of Memory",
        "slurmstepd: error: StepId=5.0 exceeded memory limit (9 > 4), being killed",
        "slurmstepd: error: Exceeded job memory limit",
    ],
)
@pytest.mark.parametrize("state", ["running", "interrupted"])
def test_a_kill_for_memory_says_what_to_raise(tmp_path, words, state):
    (log := tmp_path / "0.log").write_text(f"{causes.HOST_LINE}a\n{words}\nCANCELLED\n")
    ending = causes.explain_ending(log, Attempt("a", state))
    assert (ending.state, "raise mem under [sbatch]" in ending.reason) == ("failed", True)
    log.write_text(f"{log.read_text()}{causes.HOST_LINE}b\n")  # A later attempt ended otherwise.
    assert causes.explain_ending(log, Attempt("b", state)).state == "interrupted"


@pytest.mark.parametrize(
    ("pattern", "cure"),
    [
        ("_private/tiny/plan.json", "say where to train"),
        ("launches/*/launch.json", "delete that file"),
        ("launches/*/tasks.json", "hpc.cancel tiny"),
        ("claims/*", "delete the file"),
    ],
)
def test_an_emptied_record_is_named_with_its_cure(any_slurm, project, pattern, cure):
    submit(project)
    for path in project.root.glob(pattern):
        path.write_text("")
    output = project.run("hpc.resume", fails=True)
    assert pattern.rpartition("/")[2].strip("*") in output
    assert cure in output


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.system
def test_a_file_system_without_hard_links_is_named(project):
    source = b"#include <errno.h>\nint link(char *a, char *b) { errno = EPERM; return -1; }\n"
    library = project.folder / "no_links.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, check=True)
    project.env["LD_PRELOAD"] = str(library)
    assert "has no hard links" in project.train(project.sweep(), fails=True)
