"""Whole sweeps on a real Slurm. Every run that ends must equal an unbroken one, bit for bit."""

import json
import re
import shutil
import signal
import sys

import pytest
from cluster import wait_for
from helpers import CHECKOUT, SAVING_RARELY, TINY, Project, assert_same_results
from simulated_slurm import MAX_ARRAY_SIZE

from observables.store import condition_file
from observables.support.cores import usable_cores

LONG = {"training__max_steps": 200}
WIDE = {"primes": [7, 11], "fractions": [0.5, 0.6]}
QUICKLY = ("--device", "cpu", "--no-compile")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    def files(**changes):
        project = Project(tmp_path_factory.mktemp("unbroken"))
        project.train(project.sweep(**changes))
        return project.files()

    return {"long": files(**LONG), "wide": files(**WIDE)}


def submit(project, *flags, fails=False, **changes):
    where = () if {"--site", "--partition"} & set(flags) else ("--partition", "a100")
    return project.run(
        "hpc.submit", project.sweep(**changes), *where, *QUICKLY, *flags, fails=fails
    )


def wait_until_empty(slurm):
    wait_for(lambda: not slurm.jobs(), 400, "the queue to empty")


def preempt(slurm):
    slurm.run("sbatch", "-p", "urgent", "-c", "16", "-o", "/dev/null", "--wrap", "true")


def open_once_saved(project, gate):
    """Open the gate after a signal has made the first attempt save and stop."""
    wait_for(project.files)
    gate.open()


def verdict_of(project):
    return json.loads((project.root / "report" / "verdict.json").read_text())["grids"][0]


def test_a_double_submit_of_more_than_one_array_into_an_awkward_folder(slurm, tmp_path, unbroken):
    project = Project(tmp_path / 'it\'s a "run" $HOME #1', slurm.env)
    sweep = project.sweep(**WIDE)
    racers = [project.start("hpc.submit", sweep, "--partition", "a100", *QUICKLY) for _ in "ab"]
    output = "".join(racer.communicate(timeout=120)[0] for racer in racers)
    assert [racer.returncode for racer in racers] == [0, 0]
    sizes = list(map(int, re.findall(r"an array of (\d+)", output)))
    assert sum(sizes) == 4 > MAX_ARRAY_SIZE >= max(sizes)
    assert "python -m hpc.status tiny" in output
    assert "0 to train" in project.run("hpc.resume")
    wait_until_empty(slurm)
    assert project.logs().count(" seeds, on ") == 4
    assert_same_results(project.files(), unbroken["wide"])
    assert verdict_of(project)["complete"]


def test_the_papers_sweeps_take_turns_and_end_in_one_report(slurm, tmp_path):
    project = Project(tmp_path, slurm.env)
    small = [f"--set={key}={value}" for key, value in TINY.items() if key != "name"]
    small += [f"--set=observables.{window}_logs=2" for window in ("grok", "tail", "stop")]
    flags = ("--name=toy", "--operations", "add", "--partition", "a100", *QUICKLY)
    assert project.run("hpc.submit", "paper", *small, *flags).count(": the report") == 1
    wait_until_empty(slurm)
    assert project.states() == ["done"] * 10
    grids = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
    assert len(grids) == 10
    assert all(grid["complete"] for grid in grids)


@pytest.mark.parametrize("partition", ["a100", "graceful"])
def test_preemption_saves_and_comes_back(slurm, project, gate, unbroken, partition):
    gate.close()
    submit(project, "--partition", partition, **LONG)
    gate.wait()
    assert not project.files()
    preempt(slurm)
    open_once_saved(project, gate)
    wait_until_empty(slurm)
    first, second = condition_file.read_provenance(project.files()[0])
    assert 0 < first["last_step"] == second["first_step"]
    assert_same_results(project.files(), unbroken["long"])
    assert verdict_of(project)["complete"]  # The closing job waited for the requeued task.


def test_a_real_time_limit_saves_and_requeues(slurm, project, gate, unbroken):
    gate.close()
    assert "warned 30 s before" in submit(project, "--time", 1, **LONG)
    open_once_saved(project, gate)
    wait_until_empty(slurm)
    assert "requeued" in project.logs()
    assert_same_results(project.files(), unbroken["long"])


def test_cancel_is_final_until_resume_which_takes_new_resources(slurm, project, gate, unbroken):
    gate.close()
    submit(project, **LONG)
    gate.wait()
    assert project.states() == ["running"]
    assert "stopped 2 jobs" in project.run("hpc.cancel", "tiny")
    assert slurm.jobs() == []
    (row,) = project.status()
    assert row["state"] == "interrupted"
    assert row["step"] > 0
    assert not (project.root / "report").exists()
    assert f"saved step {row['step']}" in project.run("hpc.logs", "tiny")

    gate.close(after=10)
    project.run("hpc.resume", "--partition", "urgent", "--time", 7, "--checkpoint-seconds", 0)
    assert "0 to train" in project.run("hpc.resume")
    # One task, and the closing job, which asks for no more time than the tasks.
    assert slurm.run("squeue", "-h", "-o", "%P %l").count("urgent 7:00") == 2
    worker = gate.wait()
    assert project.saved_step() > row["step"]
    worker.kill()
    gate.open()
    wait_until_empty(slurm)
    assert project.states() == ["failed"]
    project.run("hpc.resume", *SAVING_RARELY)
    wait_until_empty(slurm)
    assert_same_results(project.files(), unbroken["long"])


def test_failures_are_named_and_the_report_is_marked_incomplete(slurm, project):
    line = 'test "$SLURM_ARRAY_TASK_ID" != 1'
    submit(project, "--site", project.site(setup=[line]), primes=[7, 11])
    wait_until_empty(slurm)
    assert project.states() == ["done", "failed"]
    shown = project.run("hpc.status")
    assert re.search(r"add p=11 f=0.6 failed on \S+:", shown)
    assert f"| set-up line failed: {line}" in shown
    assert verdict_of(project)["complete"] is False
    assert verdict_of(project)["missing"] == ["p=11 f=0.6 (unfinished)"]
    assert "Incomplete" in project.run("hpc.logs", "--report", "--lines", 50)


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_job_whose_gpu_does_not_work_fails_at_once(slurm, project, device):
    submit(project, "--device", device)  # The cluster's GPUs are pretend ones.
    wait_for(lambda: "failed: CUDA does not work" in project.logs())
    slurm.drain()
    (row,) = project.status()
    assert (row["state"], row["step"]) == ("failed", 0)
    assert row["host"] in row["reason"]
    assert not project.files()


def test_the_whole_node_profile_gets_every_gpu_and_never_trains_without_one(slurm, project):
    show = f'echo "the step sees GPUs $CUDA_VISIBLE_DEVICES"; exec {sys.executable} "$@"'
    profile = (CHECKOUT / "slurm_templates" / "whole-node.toml").read_text()
    site = project.folder / "site.toml"
    site.write_text(f'python = "{project.stand_in("wrapper", show)}"\n{profile}')
    project.run("hpc.submit", project.sweep(), "--site", site, "--partition", "a100")
    wait_for(lambda: "failed: CUDA does not work" in project.logs())  # The GPUs are pretend ones.
    slurm.drain()
    assert "the step sees GPUs 0,1,2,3" in project.logs()
    assert (project.states(), project.files()) == (["failed"], [])


def test_waiting_jobs_run_the_code_as_submitted_and_inherit_no_job(slurm, project):
    checkout = project.folder / "checkout"
    for package in ("fss", "hpc", "model", "observables", "slurm_templates"):
        shutil.copytree(CHECKOUT / package, checkout / package)
    project.env["PYTHONPATH"] = str(checkout)
    parent = {"SLURM_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "9", "SLURM_MEM_PER_CPU": "5"}
    project.env |= parent | {"SBATCH_TIMELIMIT": "3", "TORCHINDUCTOR_CACHE_DIR": "/nfs/cache"}
    submit(project, "--site", project.site(partition="closed", setup=["env"]))
    assert project.states() == ["queued"]
    assert "2:00:00" in slurm.run("squeue", "-h", "-o", "%l")
    (checkout / "hpc" / "worker" / "training.py").write_text("raise SystemExit('edited')")
    slurm.run(
        "scontrol", "update", f"JobId={slurm.jobs('-t', 'PD', '-S', 'i')[0]}", "Partition=a100"
    )
    wait_for(lambda: "] done" in project.logs())
    assert "SLURM_MEM_PER_CPU" not in project.logs()
    assert slurm.env["SLURM_CONF"] in project.logs()
    (attempt,) = condition_file.read_provenance(project.files()[0])
    assert (project.root / "code" / attempt["code"]).is_dir()


def test_a_site_that_forbids_requeue_leaves_it_to_resume(slurm, project, gate, unbroken):
    real = shutil.which("scontrol")
    project.stand_in(
        "scontrol", f'[ "$1" != requeue ] || {{ echo disabled >&2; exit 1; }}; {real} "$@"'
    )
    gate.close()
    submit(project, **LONG)
    gate.wait()
    slurm.run("scancel", "--signal=USR2", *slurm.jobs("-t", "R"))
    open_once_saved(project, gate)
    wait_until_empty(slurm)
    (row,) = project.status()
    assert (row["state"], row["reason"]) == (
        "interrupted",
        "could not requeue: scontrol failed: disabled",
    )
    project.run("hpc.resume", "--local")
    assert_same_results(project.files(), unbroken["long"])


def test_a_pack_survives_preemption_a_warning_and_a_cancel_with_the_same_bits(
    slurm, project, gate, tmp_path
):
    changes = WIDE | LONG
    site = project.site(pack=True, **{"sbatch__cpus-per-task": 2})
    gate.close()
    assert "one task for 4 conditions" in submit(project, "--site", site, **changes)
    assert not any("_" in job for job in slurm.jobs())

    def wait_for_the_workers():
        for _ in range(min(2, usable_cores())):
            gate.wait()

    wait_for_the_workers()
    assert project.states()[:2] == ["queued", "queued"]  # The larger prime goes first.
    preempt(slurm)
    wait_for(lambda: "stopped by Slurm" in project.logs())
    wait_for_the_workers()
    project.run("hpc.cancel", "tiny")
    assert set(project.states()) <= {"interrupted", "waiting", "done"}
    assert "saved step" in project.run("hpc.logs", "--primes", 11, "--fractions", 0.6)
    project.run("hpc.resume")
    wait_for_the_workers()
    slurm.run("scancel", "--signal=USR2", *slurm.jobs("-t", "R"))
    wait_for(lambda: "] requeued" in project.logs())
    gate.open()
    unbroken = Project(tmp_path / "unbroken")
    unbroken.train(unbroken.sweep(**changes))
    wait_until_empty(slurm)
    assert_same_results(project.files(), unbroken.files())
    assert verdict_of(project)["complete"]


def test_a_wrapper_that_alone_is_warned_still_saves_and_takes_more_seeds(
    slurm, project, gate, unbroken
):
    wrapper = project.stand_in("wrapper", f'{sys.executable} "$@"\nexit $?')
    site = project.site(python=str(wrapper), compile_cache="$NO_SUCH_FOLDER")
    gate.close()
    submit(project, "--site", site, seeds=2, **LONG)
    # As with cgroups, only the step's top process hears of it.
    above = gate.wait().parents()
    top = next(ancestor for ancestor in above if ancestor.parent().name() == "slurmstepd")
    assert above.index(top) == 2
    top.send_signal(signal.SIGUSR2)
    assert "1 queued or running, 0 to train" in submit(project, name="more", **LONG)
    open_once_saved(project, gate)
    wait_until_empty(slurm)
    assert "] requeued" in project.logs()
    assert "NO_SUCH_FOLDER-is-unset" in project.logs()
    assert_same_results(project.files(), unbroken["long"])


def test_a_container_without_slurm_or_the_environment_requeues_and_starts_the_next_round(
    slurm, project, gate
):
    # Like `apptainer exec --cleanenv`, except that the gate needs a folder on PYTHONPATH.
    kept = f"PATH=/nonexistent PYTHONPATH={project.folder / 'start-up'}"
    container = project.stand_in("container", f'exec env -i {kept} {sys.executable} "$@"')
    site = project.site(python=str(container))
    gate.close()
    submit(project, "--site", site, "--budget", 5, **LONG)
    gate.wait()
    slurm.run("scancel", "--signal=USR2", *slurm.jobs("-t", "R"))
    wait_for(lambda: "] requeued" in project.logs())
    gate.open()
    wait_for(lambda: "the next round, or else the report" in project.logs())
    project.run("hpc.cancel", "tiny")
    assert "] done" in project.logs()
    assert "could not requeue" not in project.logs()
