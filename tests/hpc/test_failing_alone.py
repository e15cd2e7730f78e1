"""A condition that crashes or runs out of memory fails alone, and its message names the cause."""

import os
import sys

import pytest
from cluster import wait_for
from test_worker_process import PRETEND

from observables.store import condition_file

slow = pytest.mark.system

# Only the size 11 is at fault. It is the longer condition, so it goes first.
OWN = """
import ctypes, os, re, resource, signal, sys
import psutil, torch
from torch import nn

def fault(size):
    if size == 11 and re.search("hpc.worker.process|model.team", sys.orig_argv[-1]):
        FAULT

def limit_memory():
    room = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (room, room))

def watched(network, data):
    fault(int(max(rows.max() for rows in data)) + 1)
    return 0

class Net(nn.Module):
    def __init__(self, tokens, classes, width):
        super().__init__()
        self.size = classes
        self.embedding, self.decoder = nn.Embedding(tokens, width), nn.Linear(width, classes)

    def represent(self, pairs):
        return self.embedding(pairs).sum(dim=1)

    def forward(self, pairs):
        fault(self.size)
        return self.decoder(self.represent(pairs))
"""
PLACE = "own.py, line 8, in fault"
OBSERVABLE = {"observables__custom": ["own.py:watched"]}
NETWORK = {"model__kind": "own.py:Net"}
SEGFAULT = "ctypes.string_at(0)"
ALLOCATION = "limit_memory(); torch.empty(2**33)"
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
CUDA = "raise torch.OutOfMemoryError('CUDA out of memory. Tried to allocate 2 GiB')"


def sweep_with(project, fault, settings, cores=1, **changes):
    project.env["LOKY_MAX_CPU_COUNT"] = str(cores)
    (project.folder / "own.py").write_text(OWN.replace("FAULT", fault))
    changes = {"primes": [7, 11], "training__max_steps": 25} | changes
    path = project.sweep(**settings, **changes)
    if settings is NETWORK:  # These keys are the transformer's alone.
        lines = path.read_text().splitlines(True)
        theirs = ("model.layers", "model.heads", "model.feedforward")
        path.write_text("".join(line for line in lines if not line.startswith(theirs)))
    return path


def assert_fails_alone(project, *words):
    healthy, failed = sorted(project.status(), key=lambda row: row["state"])
    assert (healthy["state"], failed["state"]) == ("done", "failed")
    assert all(word in failed["reason"] for word in words), failed["reason"]
    assert not any(word in failed["reason"] for word in ("device", "node"))
    (path,) = project.files()
    assert [attempt["warnings"] for attempt in condition_file.read_provenance(path)] == [[]]


@pytest.mark.parametrize(
    ("fault", "settings", "words"),
    [
        (SEGFAULT, OBSERVABLE, (PLACE, "SIGSEGV")),
        (ALLOCATION, NETWORK, (PLACE, "ran out of memory")),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("os.abort()", NETWORK, (PLACE, "SIGABRT")),
                ("os._exit(0)", OBSERVABLE, (PLACE, "exit code 0")),
                ("os._exit(3)", NETWORK, (PLACE, "exit code 3")),
                ("sys.exit(3)", NETWORK, (PLACE, "SystemExit")),
                ("1 / 0", NETWORK, (PLACE, "ZeroDivisionError")),
                ("ctypes.CDLL(None)._exit(3)", OBSERVABLE, ("own.py:watched", "exit code 3")),
                ("ctypes.CDLL(None)._exit(3)", NETWORK, ("own.py:Net", "exit code 3")),
                (ALLOCATION, OBSERVABLE, (PLACE, "ran out of memory")),
                ("raise MemoryError", OBSERVABLE, (PLACE, "ran out of memory")),
                (CUDA, NETWORK, (PLACE, "a GPU with more memory")),
                (KILL, OBSERVABLE, ("memory", "own.py:watched")),
                ("print('what(): std::bad_alloc'); os.abort()", NETWORK, (PLACE, "out of memory")),
            ]
        ),
    ],
)
def test_a_fault_in_a_users_code_fails_its_condition_alone(project, fault, settings, words):
    project.train(sweep_with(project, fault, settings), fails=True)
    assert_fails_alone(project, *words)


@slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("fault", "words"),
    [(SEGFAULT, (PLACE, "a helper")), ("raise MemoryError", (PLACE, "ran out of memory"))],
)
def test_a_fault_in_a_helper_is_traced_too(project, fault, words):
    wide = {"seeds": 8, "model__width": 64, "model__feedforward": 256, "training__batch_size": 256}
    guarded = f"assert 'model.team' in sys.orig_argv[-1]; {fault}"
    project.train(sweep_with(project, guarded, OBSERVABLE, 2, primes=[11], **wide), fails=True)
    (row,) = project.status()
    assert all(word in row["reason"] for word in words), row["reason"]


@slow
@pytest.mark.parametrize("packing", [(), ("--pack",)])
@pytest.mark.parametrize(
    ("fault", "words"), [(SEGFAULT, (PLACE, "SIGSEGV")), (KILL, ("memory", "raise mem"))]
)
def test_it_fails_alone_on_slurm(slurm, project, packing, fault, words):
    site = project.site(device="cpu", max_running=1)
    sweep = sweep_with(project, fault, OBSERVABLE)
    project.run("hpc.submit", sweep, "--site", site, "--no-compile", *packing)
    wait_for(lambda: "] done" in project.logs() and "] failed" in project.logs())
    assert_fails_alone(project, *words)


def kernels_after(project, fault):
    """Train the sizes 11 and 7 in one slot, and return each one's backend."""
    project.env |= {"LOKY_MAX_CPU_COUNT": "1", "CXX": sys.executable}
    project.at_start_up(PRETEND.replace("FAULT", fault))
    project.train(project.sweep(primes=[7, 11], training__max_steps=25), "--compile")
    return [condition_file.read_provenance(path)[-1]["kernels"] for path in project.files()]


@slow
def test_a_backend_that_fails_with_one_condition_is_kept_for_the_next(project):
    fault = "assert all(11 not in x.shape for x in arguments[0].values())"
    assert kernels_after(project, fault) == ["eager", "cpp"]


@slow
def test_a_backend_that_fails_its_self_check_is_not_tried_for_the_next(project):
    assert kernels_after(project, "assert False") == ["eager", "eager"]
    assert project.logs().count("caches:") == 2
