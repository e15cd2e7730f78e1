"""A scheduler that misbehaves. Stand-ins wrap Slurm's programs for faults they cannot show."""

import os
import re
import shutil
import signal
import time

import pytest
from helpers import SAVING_RARELY, Project, assert_same_results, snapshot

from hpc.jobs import claims
from hpc.jobs.launch import Launch
from hpc.jobs.resources import Options, Resources
from hpc.sweeps import sweep
from observables.store import manifest

FIVE = {"primes": [7, 11, 13, 17, 19]}


def submit(project, fails=False, **changes):
    return project.run("hpc.submit", project.sweep(**changes), "--partition", "closed", fails=fails)


def tasks(slurm):
    return [job for job in slurm.jobs() if "_" in job]


def wrap(slurm, project, program, script):
    """Replace `program` by a script, in which $SBATCH and $SQUEUE are the original programs."""
    originals = f"SBATCH={slurm.program('sbatch')} SQUEUE={slurm.program('squeue')}"
    return project.stand_in(program, f"{originals}\n{script}")


def test_a_queue_limit_takes_what_fits_and_resume_tops_up(any_slurm, project):
    limited = wrap(
        any_slurm,
        project,
        "sbatch",
        """last=$(grep -oP 'array=0-\\K\\d+' "$1")
        if (( $($SQUEUE -h -r | wc -l) + last + 1 > 2 )); then
            echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1
        fi
        $SBATCH "$@"
        """,
    )
    output = submit(project, fails=True, **FIVE)
    assert "3 conditions were not queued: add p=13 f=0.6, add p=17 f=0.6, add p=19" in output
    assert project.states() == ["queued"] * 2 + ["waiting"] * 3
    limited.unlink()
    project.run("hpc.resume")
    assert project.states() == ["queued"] * 5
    assert len(tasks(any_slurm)) == 5


@pytest.mark.parametrize(
    ("max_running", "arrays"),
    [
        (32, [("0-1%2", False), ("0-1%2", False), ("0-0%28", False)]),
        (3, [("0-1%2", False), ("0-1%1", False), ("0-0%2", True)]),
    ],
)
def test_halved_arrays_run_side_by_side_within_the_throttle(
    any_slurm, project, max_running, arrays
):
    refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    noting = 'grep -E "^#SBATCH --(array|dependency)" "$1" | xargs >> queued'
    script = f'if grep -q array=0-4 "$1"; then {refusal}; fi; {noting}; $SBATCH "$@"'
    wrap(any_slurm, project, "sbatch", script)
    site = project.site(partition="closed", max_array_size=100, max_running=max_running)
    project.run("hpc.submit", project.sweep(**FIVE), "--site", site)
    *lines, _ = (project.folder / "queued").read_text().splitlines()
    assert [(re.search(r"array=(\S+)", x)[1], "dependency" in x) for x in lines] == arrays


def test_a_full_job_table_is_not_taken_for_a_limit_on_the_user(any_slurm, project):
    full = (
        "echo >> calls; echo 'sbatch: error: Slurm job queue full, sleeping and retrying'; exit 1"
    )
    wrap(any_slurm, project, "sbatch", full)
    assert "job queue full" in submit(project, fails=True, **FIVE)
    assert (project.folder / "calls").read_text() == "\n"


def test_the_warning_is_always_usr2_and_sbatch_gets_its_inputs(any_slurm, project, monkeypatch):
    project.env |= {"SUBMITIT_PREEMPT_SIGNAL": "USR1", "SLURM_UMASK": "0027", "SLURM_HINT": "x"}
    monkeypatch.setenv("GROKFSS_NO_FORKS", "1")  # submitit reads the signal when it loads.
    wrap(any_slurm, project, "sbatch", 'grep signal "$1"; echo $SLURM_UMASK $SLURM_HINT; exit 1')
    assert "#SBATCH --signal=USR2@120 0027 x" in submit(project, fails=True)


def test_an_unknown_partition_is_named_and_resume_can_mend_it(any_slurm, project):
    output = project.run("hpc.submit", project.sweep(), "--partition", "a1OO", fails=True)
    assert "invalid partition" in output
    project.run("hpc.resume", "--partition", "closed")
    assert len(tasks(any_slurm)) == 1


def test_an_sbatch_that_times_out_but_has_queued_is_not_repeated(any_slurm, project):
    wrap(any_slurm, project, "sbatch", '$SBATCH "$@" >/dev/null; echo Socket timed out >&2; exit 1')
    submit(project, **FIVE)
    project.run("hpc.resume")
    assert len(tasks(any_slurm)) == 5


def test_a_submit_killed_inside_sbatch_is_not_repeated(any_slurm, project):
    killing = wrap(any_slurm, project, "sbatch", '$SBATCH "$@"; kill -9 $PPID')
    submit(project, fails=True, **FIVE)
    killing.unlink()
    assert "3 queued or running, 2 to train" in project.run("hpc.resume")
    assert "[0-1%29]" in any_slurm.run("squeue", "-h", "-o", "%i")  # What is left of 32 at once.
    assert len(tasks(any_slurm)) == 5


@pytest.mark.parametrize(
    ("script", "resume_fails"),
    [
        ("echo Socket timed out >&2; exit 1", True),
        ("echo something else entirely", True),
        ('$SQUEUE "$@" | sed s/PENDING/RESV_DEL_HOLD/', False),
        ('$SQUEUE "${@/#-r/-h}"', False),  # Ids like 56_[0-2%16].
    ],
    ids=["fails", "gibberish", "unfamiliar state", "folded ids"],
)
def test_nothing_is_taken_for_dead_on_squeues_word(any_slurm, project, script, resume_fails):
    submit(project, **FIVE)
    wrap(any_slurm, project, "squeue", script)
    project.env["SQUEUE_STATES"] = "RUNNING"
    before = snapshot(project.root)
    assert project.states() == ["queued"] * 5
    assert snapshot(project.root) == before
    project.run("hpc.resume", fails=resume_fails)
    assert len(tasks(any_slurm)) == 5


def test_without_slurm_the_root_itself_is_left_alone_and_a_copy_goes_on(
    any_slurm, project, tmp_path
):
    submit(project)
    copy = Project(tmp_path / "laptop", {"PATH": str(tmp_path)})
    shutil.copytree(project.root, copy.root)
    project.env["PATH"] = str(project.folder)
    assert "work in a copy" in project.run("hpc.resume", "--local", fails=True)
    assert "cancel them from a login node" in project.run("hpc.cancel", "tiny", fails=True)
    copy.run("hpc.resume", "--local", "--no-compile")
    assert copy.states() == ["done"]
    assert len(tasks(any_slurm)) == 1


def test_an_owner_on_another_host_lives_by_its_heartbeat(tmp_path):
    launch = Launch(tmp_path / "launches" / "a", "a", "local", "elsewhere", 1, 0)
    with launch.owned([], Resources(None, Options())):
        assert launch.owner_is_alive()
        os.utime(launch.folder / "launch.json", (0, time.time() - 600))
        assert not launch.owner_is_alive()


class TestChainOfAttempts:
    """`hpc.run.task` run by hand: a real cluster would take minutes over each time limit."""

    @pytest.fixture
    def attempt(self, project, gate):
        loaded = sweep.load(str(project.sweep(training__max_steps=150)))
        manifest.write(project.root, loaded)
        launch = Launch.new(project.root, "tiny", "array")
        key = loaded.entries[0].condition.key
        with launch.owned(
            loaded.entries, Resources(None, Options("cpu", 0, compile=False, requeue=True))
        ):
            claims.latest(project.root, [key])[key].pass_to(launch, 0)
        project.stand_in("squeue", '[[ "$*" != *" -j 5_0 "* ]] || echo "5_0|RUNNING|name|None"')
        project.stand_in("scontrol", 'echo "$@" >> requeues')
        project.env |= {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "0"}

        def run(number, after):
            """Send a signal once the attempt has trained `after` steps."""
            gate.close(after)
            process = project.start("hpc.run.task", launch.folder)
            gate.wait()
            process.send_signal(number)
            return process.wait(120)

        return run

    @pytest.mark.system
    def test_six_interruptions_still_finish(self, project, attempt, tmp_path):
        for number in [signal.SIGUSR2, signal.SIGTERM] * 3:
            assert attempt(number, after=7) == 1
        assert (project.folder / "requeues").read_text() == "requeue 5_0\n" * 6
        project.run("hpc.resume", "--local", "--no-compile", *SAVING_RARELY)
        unbroken = Project(tmp_path / "unbroken")
        unbroken.train(project.folder / "tiny.toml")
        assert_same_results(project.files(), unbroken.files())

    @pytest.mark.parametrize(
        ("squeue", "number", "requeues"),
        [
            ('echo "5_0|SIGNALING|name|None"', signal.SIGUSR2, True),
            (
                '[ -e asked ] || { touch asked; exit 1; }; echo "5_0|RUNNING|a|b"',
                signal.SIGTERM,
                True,
            ),
            ('echo "5_0|COMPLETING|name|None"', signal.SIGUSR2, False),
            pytest.param("exit 1", signal.SIGUSR2, True, marks=pytest.mark.system),
            pytest.param("exit 1", signal.SIGTERM, False, marks=pytest.mark.system),
        ],
    )
    def test_only_a_job_that_may_be_cancelled_stays_away(
        self, project, attempt, squeue, number, requeues
    ):
        project.stand_in("squeue", squeue)
        attempt(number, after=1)
        assert (project.folder / "requeues").exists() == requeues

    def test_attempts_that_gain_no_step_stop_the_chain(self, project, attempt):
        for _ in range(3):
            assert attempt(signal.SIGUSR2, after=0) == 1
        assert (project.folder / "requeues").read_text() == "requeue 5_0\n" * 2
        (row,) = project.status()
        assert row["state"] == "failed"
        assert "gained no step" in row["reason"]
