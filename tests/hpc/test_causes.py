"""Slurm's reasons for not starting or for ending a job, and the limits that it sets."""

import math

import pytest

from hpc.jobs import causes
from hpc.jobs.launch import Attempt
from hpc.jobs.scheduler import Job
from hpc.run import task


@pytest.mark.parametrize(
    ("reason", "cure"),
    [
        ("JobHeldAdmin", "only one can release it"),
        ("JobHeldUser", "scontrol release"),
        ("launch failed requeued held", "scontrol release"),
        ("AssocGrpCPURunMinutesLimit", "it starts when some end"),
        ("QOSGrpGRESRunMinutes", "it starts when some end"),
        ("QOSMaxGRESMinutesPerJob", "lower --time"),
        ("AssocGrpCPUMinutesLimit", "ask for more"),
        ("ReservationDeleted", "its reservation is gone"),
        ("ReservationInvalid", "its reservation is gone"),
        ("MaxMemPerLimit", "more memory than is allowed"),
        ("DeadLine", "before its deadline"),
        ("ReqNodeNotAvail, UnavailableNodes:held[1-4]", "down or reserved"),
        ("Job's QOS not permitted to use this partition (a allows b not c)", "account or qos"),
    ],
)
def test_each_reason_for_waiting_has_its_own_cure(reason, cure):
    assert cure in causes.explain_waiting(Job("1", "PENDING", "name", reason))


@pytest.mark.parametrize("reason", ["Priority", "Reservation", "Upheld for 30 Minutes PerJob"])
def test_other_reasons_are_only_quoted(reason):
    assert causes.explain_waiting(Job("1", "PENDING", "name", reason)) == f"Slurm says {reason}"


def test_a_full_gpu_is_not_blamed_on_slurm(tmp_path):
    (log := tmp_path / "0.log").write_text(f"{causes.HOST_LINE}a\nCUDA error: out of memory\n")
    assert causes.explain_ending(log, Attempt("a", "running")).reason.startswith("the GPU ran out")
    recorded = Attempt("a", "interrupted", "requeued")
    assert causes.explain_ending(log, recorded) == recorded


@pytest.mark.parametrize(
    ("variables", "megabytes"),
    [
        ({"MEM_PER_NODE": 5}, 5),
        ({"MEM_PER_CPU": 5, "CPUS_ON_NODE": 8}, 40),
        ({"MEM_PER_GPU": 5, "GPUS_ON_NODE": 2}, 10),
        ({"MEM_PER_NODE": 0}, math.inf),
    ],
)
def test_a_packs_memory_is_known_however_it_was_asked_for(monkeypatch, variables, megabytes):
    monkeypatch.setattr("os.environ", {f"SLURM_{k}": str(value) for k, value in variables.items()})
    assert task.memory_of_job() == megabytes * 2**20
