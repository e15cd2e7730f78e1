"""A campaign's meter: its shell script by itself, and against what a real Slurm bills."""

import os
import re
import shutil
import subprocess
from datetime import datetime
from types import SimpleNamespace

import pytest
from cluster import wait_for
from helpers import CHECKOUT, DATA

from hpc.campaign import spending
from hpc.campaign.spending import Ledger
from hpc.jobs import causes
from hpc.jobs.meter import ScriptMeter
from hpc.sweeps import campaign_record
from hpc.sweeps.campaign_record import Campaign


def metered(root, script, budget_hours, unit="cores", kind="array", **variables):
    """Start a batch script under the meter."""
    campaign_record.write(root, "a", Campaign(budget_hours, "threshold", ()))
    (root / "job.sh").write_text(script)
    command = [
        "bash",
        CHECKOUT / "hpc/campaign/meter.sh",
        root / "a",
        root,
        unit,
        kind,
        root / "job.sh",
    ]
    env = os.environ | {f"SLURM_{name}": str(value) for name, value in variables.items()}
    return subprocess.Popen(command, env=env, cwd=root, stdout=subprocess.PIPE, text=True)


def outcome(process):
    return process.communicate(timeout=300)[0], process.returncode


@pytest.mark.parametrize(
    ("unit", "gpus", "devices"),
    [("cores", 2, 64), ("either", 2, 2), ("either", 0, 64), ("gpus", 0, 0)],
)
def test_it_writes_ahead_for_every_device_and_passes_the_exit_status_on(
    tmp_path, unit, gpus, devices
):
    job = "cp a/spent/*.json first; exit 3"
    assert outcome(metered(tmp_path, job, 1e7, unit, CPUS_ON_NODE=64, GPUS_ON_NODE=gpus)) == ("", 3)
    hours = float(re.search(r'"hours": (\S+),', (tmp_path / "first").read_text())[1])
    assert hours == pytest.approx(devices * 61 / 3600)  # Two heartbeats, and a second to stop.
    assert (Ledger(tmp_path, "a").total() > 0) == (devices > 0)


def test_it_ends_a_set_up_that_outlasts_the_budget_and_later_jobs_never_begin(tmp_path):
    budget = 1.6 / 3600
    stopped = (f"{causes.BUDGET_SPENT}\n", 0)
    assert outcome(metered(tmp_path, "exec sleep 1000", budget)) == stopped
    assert Ledger(tmp_path, "a").has_run_out(budget)
    assert not Ledger(tmp_path, "a").has_run_out(1)
    assert outcome(metered(tmp_path, "echo training", budget)) == stopped
    assert outcome(metered(tmp_path, "echo report", budget, kind="report")) == ("report\n", 0)
    assert outcome(metered(tmp_path, "echo training", 1)) == ("training\n", 0)


def test_a_task_that_listens_is_asked_to_save_when_a_local_run_has_used_the_budget(tmp_path):
    job = "touch job.listening; until [ -e job.stop ]; do sleep 0.05; done"
    process = metered(tmp_path, f"{job}; echo saved", 0.1)
    wait_for((tmp_path / "job.listening").exists)
    local = spending.LocalMeter(tmp_path, "a")
    local.count(1_000)
    assert local.has_run_out
    assert outcome(process) == (f"{causes.BUDGET_SPENT}\nsaved\n", 0)


def test_jobs_count_the_hours_whose_records_were_purged(tmp_path):
    (tmp_path / "a").mkdir()
    shutil.copy(DATA / "spent.jsonl", tmp_path / "a")
    assert (before := Ledger(tmp_path, "a").total()) == 2
    assert outcome(metered(tmp_path, "rm -r a/spent a/spent.jsonl; sleep 0.02", 3)) == ("", 0)
    shutil.rmtree(tmp_path / "a" / "spent")
    assert Ledger(tmp_path, "a").total() > before
    assert outcome(metered(tmp_path, "echo training", 2)) == (f"{causes.BUDGET_SPENT}\n", 0)


def test_a_meter_that_cannot_write_waits_and_otherwise_lets_nothing_train(project, monkeypatch):
    folder = project.folder
    pause = project.stand_in("sleep", "")
    monkeypatch.setenv("PATH", project.env["PATH"])
    (folder / "a").mkdir()
    (folder / "a" / "spent").touch()
    output, status = outcome(metered(folder, "touch trained", 1))
    assert (status, (folder / "trained").exists()) == (1, False)
    (folder / "log").write_text(output)
    assert "meter cannot keep its record" in causes.explain_ending(folder / "log", None).reason
    assert outcome(metered(folder, "echo report", 1, kind="report")) == ("report\n", 0)
    pause.write_text("#!/bin/bash\n[ -d a/spent ] || rm a/spent\n")
    assert outcome(metered(folder, "echo training", 1)) == ("training\n", 0)


def test_a_task_is_asked_to_save_when_its_meter_can_write_no_more(project, monkeypatch):
    project.stand_in("sleep", "")
    monkeypatch.setenv("PATH", project.env["PATH"])
    block = "until [ -f a/spent ]; do rm -rf a/spent; touch a/spent; done 2>/dev/null"
    job = f"touch job.listening; {block}; until [ -e job.stop ]; do sleep; done; echo saved"
    output, status = outcome(metered(project.folder, job, 0.1))
    assert (output.splitlines()[-1], status) == ("saved", 1)
    assert "cannot keep its record" in ScriptMeter(f"{project.folder}/job.").stop_reason


def test_a_local_run_stops_before_it_outlasts_its_last_record(tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(spending, "time", clock)
    campaign_record.write(tmp_path, "a", Campaign(100, "threshold", ()))
    meter = spending.LocalMeter(tmp_path, "a")
    meter.count(1)
    shutil.rmtree(tmp_path / "a" / "spent")
    (tmp_path / "a" / "spent").touch()
    for seconds, must_stop in ((30, False), (60, True)):
        clock.monotonic = lambda seconds=seconds: seconds
        meter.count(1)
        assert meter.has_run_out == must_stop
    assert "cannot keep its record" in meter.stop_reason
    assert Ledger(tmp_path, "a").total() == pytest.approx(61 / 3600)


def test_a_slow_set_up_is_counted_and_stopped_as_slurm_bills_it(slurm, project):
    site = project.site(setup=["sleep 1000"], **{"sbatch__cpus-per-task": 2})
    sweep = project.sweep(fractions=[0.5, 0.6, 0.7])
    budget = 45
    options = ("--site", site, "--device", "cpu", "--no-compile", "--budget", budget / 3600)
    array = re.search(r"Queued job (\d+)", project.run("hpc.submit", sweep, *options))[1]
    wait_for(lambda: not slurm.jobs("-t", "R,CG,PD", "-j", array))
    counted = Ledger(project.root, "tiny").total() * 3600
    times = re.findall(
        r"StartTime=(\S+) EndTime=(\S+)", slurm.run("scontrol", "show", "job", array)
    )
    spans = [datetime.fromisoformat(end) - datetime.fromisoformat(start) for start, end in times]
    billed = 2 * sum(span.total_seconds() for span in spans)
    print(f"Slurm billed {billed} s, and the campaign counted {counted:.1f} s.")
    assert budget / 2 < counted
    assert billed <= budget + 3 * 2 * spending.SECONDS_TO_SAVE
    assert {row["reason"] for row in project.status()} <= {causes.BUDGET_SPENT, ""}
