"""`hpc.submit --local`, with real processes and signals."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest
from cluster import wait_for
from helpers import LOCALLY, SAVING_RARELY, Project, arrays_of, assert_same_results, snapshot

from hpc.jobs import claims
from hpc.jobs.launch import Launch, find_launches
from hpc.jobs.resources import Options, Resources
from observables.store import condition_file
from observables.support.cores import usable_cores

LONG = {"training__max_steps": 150}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unbroken"))
    project.train(project.sweep(**LONG))
    return project


def start(project, gate, *flags, saving=True, **changes):
    """Start a local run, and return its process and its worker once that waits at the gate.

    If `saving`, it saves at every step and has done so a few times. Otherwise it has saved nothing.
    """
    gate.close(after=12 if saving else 1)
    flags += ("--checkpoint-seconds", 0 if saving else 3600)
    sweep = project.sweep(**LONG | changes)
    process = project.start("hpc.submit", sweep, *LOCALLY, *flags, process_group=0)
    return process, gate.wait()


def wait_until_gone(process):
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: not process.is_running() or process.status() == "zombie")


def test_a_finished_sweep_trains_nothing_again(unbroken):
    before = snapshot(unbroken.root / "conditions")
    assert "1 conditions done, 0 queued or running, 0 to train" in unbroken.train("tiny.toml")
    assert "0 to train" in unbroken.run("hpc.resume")
    assert snapshot(unbroken.root / "conditions") == before
    (row,) = unbroken.status()
    expected = {"sweep": "tiny", "operation": "add", "p": 7, "fraction": 0.6, "state": "done"}
    assert (expected | {"step": 150}).items() <= row.items()
    (attempt,) = condition_file.read_provenance(unbroken.files()[0])
    assert (attempt["precision"], attempt["kernels"], attempt["last_step"]) == (
        "fp32",
        "eager",
        150,
    )
    log = unbroken.run("hpc.logs", "tiny/", "--primes", 7)
    assert "saved step 150" in log
    assert re.search(
        r"step 150 of 150: mean accuracy [\d.]+ in training .* [\d,]+ seed-steps/s", log
    )


def test_ctrl_c_kill_and_cancel_each_resume_to_the_same_bits(project, gate, unbroken):
    process, worker = start(project, gate)
    for stop in (
        lambda launcher, _: os.killpg(launcher.pid, signal.SIGINT),
        lambda launcher, _: os.killpg(launcher.pid, signal.SIGKILL),
        lambda _, worker: worker.kill(),
    ):
        if process.returncode is not None:
            step = project.saved_step()
            process = project.start("hpc.resume", process_group=0)
            worker = gate.wait()
            assert project.saved_step() > step
        stop(process, worker)
        assert process.wait(60) != 0
        wait_until_gone(worker)
        assert project.states() in (["interrupted"], ["failed"])
    gate.open()
    project.run("hpc.resume", *SAVING_RARELY)
    assert_same_results(project.files(), unbroken.files())
    assert len(condition_file.read_provenance(project.files()[0])) == 4
    assert list(project.root.glob("conditions/*")) == project.files()


def test_a_living_run_is_left_alone_until_cancelled(project, gate):
    process, _ = start(project, gate, saving=False)
    assert project.states() == ["running"]
    assert "1 queued or running, 0 to train" in project.run("hpc.resume")
    assert not project.files()
    project.run("hpc.cancel", "tiny")
    assert process.wait(60) == 130
    assert project.states() == ["interrupted"]
    assert project.saved_step() > 0


def test_a_task_wrongly_taken_for_dead_saves_nothing_more(project, gate):
    process, _ = start(project, gate)
    key = project.files()[0].stem
    other = Launch.new(project.root, "tiny", "local")
    with other.owned([], Resources(None, Options())):
        assert claims.latest(project.root, [key])[key].pass_to(other, 0)
        gate.open()
        assert "another task has taken" in process.communicate(timeout=60)[0]
    (first,) = (
        launched for launched in find_launches(project.root, "tiny") if launched.name != other.name
    )
    assert first.attempt(0).state == "superseded"


@pytest.mark.system
def test_growing_trains_only_what_is_new_and_equals_training_it_at_once(project, gate, unbroken):
    process, _ = start(project, gate, "--seeds", 2)
    process.terminate()
    process.wait(60)
    gate.open()
    project.train(project.sweep(**LONG), *SAVING_RARELY)
    assert_same_results(project.files(), unbroken.files())

    before = project.files()[0].stat().st_mtime_ns
    output = project.train(project.sweep(name="wider", primes=[7, 11], **LONG))
    assert "1 conditions done, 0 queued or running, 1 to train" in output
    assert project.files()[1].stat().st_mtime_ns == before


def test_changed_settings_start_afresh_and_keep_the_old_file(project, unbroken):
    shutil.copytree(unbroken.root, project.root)
    assert "no longer part of tiny" in project.train(
        project.sweep(training__max_steps=25, data__seed=1)
    )
    assert arrays_of(unbroken.files()[0]) in map(arrays_of, project.files())
    assert [row["step"] for row in project.status()] == [25]


def test_a_truncated_file_is_named_and_kept_while_the_rest_train(project, unbroken):
    damaged = project.root / "conditions" / unbroken.files()[0].name
    damaged.parent.mkdir(parents=True)
    damaged.write_bytes(content := unbroken.files()[0].read_bytes()[:3000])
    assert str(damaged) in project.train(project.sweep(primes=[7, 11], **LONG), fails=True)
    assert project.states() == ["failed", "done"]
    assert damaged.read_bytes() == content
    assert "p=7 f=0.6 (damaged)" in project.run("fss.report")


def test_a_full_disk_keeps_the_earlier_checkpoint(project, gate, unbroken):
    process, worker = start(project, gate)
    # A quota, as the kernel enforces it: the small records still fit, and the file does not.
    worker.rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    gate.open()
    assert str(project.files()[0]) in process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert project.states() == ["failed"]
    assert list(project.root.glob("conditions/*")) == project.files()
    project.run("hpc.resume", *SAVING_RARELY)
    assert_same_results(project.files(), unbroken.files())


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.system
def test_everything_works_where_flock_fails(project):
    source = b"#include <errno.h>\nint flock(int f, int o) { errno = ENOLCK; return -1; }\n"
    library = project.folder / "no_flock.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, check=True)
    project.env["LD_PRELOAD"] = str(library)
    project.train(project.sweep())
    assert project.states() == ["done"]
    assert "1 of 1 conditions are done" in project.run("fss.aggregate")


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
@pytest.mark.system
def test_spare_cores_share_a_conditions_seeds_and_end_with_their_worker(project, gate, tmp_path):
    wide = {"seeds": 4, "model__width": 64, "training__batch_size": 64, "training__max_steps": 60}
    project.env["GROKFSS_NO_FORKS"] = "1"  # Or the helpers would be children of the fork server.
    process, worker = start(project, gate, **wide)
    helpers = worker.children()
    assert len(helpers) == 2
    process.kill()
    process.wait()
    for helper in helpers:
        wait_until_gone(helper)
    gate.open()
    project.run("hpc.resume", *SAVING_RARELY)
    alone = Project(tmp_path / "alone", {"LOKY_MAX_CPU_COUNT": "1"})
    alone.train(alone.sweep(**wide))
    assert_same_results(project.files(), alone.files())


def test_a_run_whose_root_is_renamed_stops_and_does_not_make_the_old_one_again(project, gate):
    process, _ = start(project, gate)
    project.root.rename(project.folder / "moved")
    gate.open()
    assert "was moved or deleted during training" in process.communicate(timeout=60)[0]
    assert not project.root.exists()
    (row,) = json.loads(project.run("hpc.status", "--root", "moved", "--json"))
    assert (row["state"], "was moved" in row["reason"]) == ("failed", True)


def test_diverged_seeds_are_counted_and_the_report_goes_on(project):
    project.train(project.sweep(training__learning_rate=1e20))
    assert "3 seeds diverged" in " ".join(project.run("fss.report").split())
    (grid,) = json.loads((project.root / "report" / "verdict.json").read_text())["grids"]
    assert grid["audit"]["transition"] == "inconclusive"
