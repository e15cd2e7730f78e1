import os
import tempfile
from pathlib import Path

# Before numpy loads: the tests run side by side, and workers use one thread.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

# They start hundreds of processes, which should not each compile the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# What the tests submit must not count as trusted by whoever runs them.
os.environ["XDG_STATE_HOME"] = f"{tempfile.gettempdir()}/grokfss-tests-{os.getuid()}"

import cluster
import pretend_gpu
import pytest
import simulated_slurm
from gate import Gate
from helpers import Project
from hypothesis import Phase, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("quick")

# Triton reads this when it loads, so those tests have a run of their own.
collect_ignore = [] if os.environ.get("TRITON_INTERPRET") == "1" else ["model/triton_kernels"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need the real Slurm or a compiler as `system`, before `-m` selects any.

    The manual's tests, which stand beside this file, take minutes each. They go first, so that the
    other workers are not left waiting for them at the end.
    """
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)
    for item in items:
        of_systems = {"running_cluster", "on_a_pretend_gpu"}.intersection(item.fixturenames)
        if of_systems or item.path.name.startswith("test_cpp"):
            item.add_marker(pytest.mark.system)


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    made.close()


@pytest.fixture
def gate(project):
    """An open gate for the training of `project`."""
    return Gate(project)


@pytest.fixture(scope="session")
def on_a_pretend_gpu(tmp_path_factory):
    """The environment of a process whose workers find a pretend GPU."""
    if not pretend_gpu.FOLDER.is_dir():
        pytest.skip(f"needs the pretend GPU in {pretend_gpu.FOLDER}")
    return os.environ | pretend_gpu.environment(tmp_path_factory.mktemp("pretend-gpu"))


@pytest.fixture(scope="session")
def running_cluster(tmp_path_factory):
    if reason := cluster.why_unavailable():
        (pytest.fail if os.environ.get("GROKFSS_REQUIRE_SLURM") else pytest.skip)(reason)
    with cluster.running(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture
def slurm(running_cluster, project):
    """A real Slurm with an empty queue, which `project` is set to use."""
    project.env |= running_cluster.env
    yield running_cluster
    running_cluster.drain()


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.system)])
def any_slurm(request, project, tmp_path_factory):
    """A Slurm for tests whose jobs stay queued: simulated in `make test`, and else real."""
    if request.param == "real":
        return request.getfixturevalue("slurm")
    simulated_slurm.install(folder := tmp_path_factory.mktemp("simulated"))
    simulated = cluster.Cluster({"PATH": f"{folder}:{os.environ['PATH']}"})
    project.env |= simulated.env
    return simulated
