"""A user's threads cannot hang the processes that share a condition, and all of them can be ended.

These run in new interpreters, so that each process is really the child of the one that started it.
"""

import os
import signal

import psutil
import pytest
from cluster import wait_for
from helpers import LOCALLY

from observables.support.cores import usable_cores

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(usable_cores() < 2, reason="needs two cores"),
]

ON_TWO_CORES = {
    "seeds": 4,
    "model__width": 64,
    "training__batch_size": 64,
    "training__max_steps": 50,
    "observables__custom": ["own.py:watched"],
}

WITH_A_POOL_OF_THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor

POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()

def watched(network, data):
    print("measured in a helper:", "model.team" in sys.orig_argv[-1])
    return POOL.submit(int).result()
"""

# The interpreter's lock stays held during a call through PyDLL, so no Python code can run.
STUCK = """
import ctypes, os, pathlib, subprocess, sys

def watched(network, data):
    if {where!r} in sys.orig_argv[-1]:
        subprocess.Popen(["sleep", "3600"])
        pathlib.Path({folder!r}, f"stuck-{{os.getpid()}}").touch()
        while True:
            ctypes.PyDLL(None).pause()
    return 0
"""


@pytest.fixture(autouse=True)
def in_new_interpreters(project):
    project.env["GROKFSS_NO_FORKS"] = "1"


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_pool_of_threads_that_a_users_file_starts_works_in_every_helper(project):
    (project.folder / "own.py").write_text(WITH_A_POOL_OF_THREADS)
    project.train(project.sweep(**ON_TWO_CORES))
    assert project.states() == ["done"]
    assert "measured in a helper: True" in project.logs()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
@pytest.mark.parametrize(
    ("where", "cores"), [("model.team", 2), ("hpc.worker.process", 1)], ids=["helper", "worker"]
)
def test_no_process_outlives_a_run_that_is_stuck_in_a_users_code(project, where, cores, ending):
    project.env["LOKY_MAX_CPU_COUNT"] = str(cores)
    (project.folder / "own.py").write_text(STUCK.format(where=where, folder=str(project.folder)))
    submit = project.start("hpc.submit", project.sweep(**ON_TWO_CORES), *LOCALLY, process_group=0)
    wait_for(lambda: len(list(project.folder.glob("stuck-*"))) == cores)
    descendants = psutil.Process(submit.pid).children(recursive=True)
    assert sum(process.name() == "sleep" for process in descendants) == cores

    def end_again():
        """The first Ctrl-C waits for a save that cannot come, and the second does not."""
        if submit.poll() is not None:
            return True
        os.killpg(submit.pid, ending)
        return False

    wait_for(end_again)
    wait_for(lambda: all(map(is_gone, descendants)))
