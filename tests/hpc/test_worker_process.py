"""Backends that fail or crash in real worker processes, and what tasks remember for each other."""

import dataclasses
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from cluster import wait_for
from helpers import LOCALLY, SAVING_RARELY, Project, assert_same_results, tiny_condition

from hpc.jobs import survey
from hpc.jobs.resources import Options, Resources
from hpc.run import local
from hpc.sweeps import sweep
from hpc.worker import compile_cache, probe, race
from model.backends import EAGER, timing
from model.backends.choice import Choice, Chooser
from observables.store import condition_file

# In workers, "cpp" becomes the eager kernels, which run FAULT before each step.
PRETEND = """
import dataclasses, itertools, os, pathlib, sys
if "from hpc.worker.process import" in sys.orig_argv[-1]:
    from model.backends import CPP, EAGER
    def build(condition, device):
        good, calls = EAGER.build(condition, device), itertools.count()
        print("caches:", os.getenv("TORCHINDUCTOR_CACHE_DIR"), os.getenv("TRITON_CACHE_DIR"))
        def step(*arguments):
            call = next(calls)
            FAULT
            return good.step(*arguments)
        return dataclasses.replace(good, backend="cpp", step=step)
    object.__setattr__(CPP, "build", build)
"""


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unbroken"))
    project.train(project.sweep())
    return project.files()


def attempts_of(project):
    return condition_file.read_provenance(project.files()[0])


@pytest.mark.system
def test_a_backend_that_crashes_its_process_is_tried_in_an_empty_cache_and_dropped(
    project, unbroken
):
    project.env |= {"TORCHINDUCTOR_CACHE_DIR": f"{project.folder}/usual", "TRITON_CACHE_DIR": "old"}
    project.at_start_up(PRETEND.replace("FAULT", "import ctypes; ctypes.string_at(0)"))
    output = project.train(project.sweep(), "--compile")
    assert "running without the C++ kernels: the worker was ended by SIGSEGV" in output
    assert [attempt["kernels"] for attempt in attempts_of(project)] == ["eager"]
    assert_same_results(project.files(), unbroken)
    first, second = (line.split()[1:] for line in project.logs().splitlines() if "caches:" in line)
    assert first == [f"{project.folder}/usual", "old"]
    assert second[0] == second[1] != first[0]
    assert not Path(second[0]).exists()


def test_a_fault_in_the_midst_of_a_slurm_task_loses_no_saved_work(slurm, project, unbroken):
    project.at_start_up(PRETEND.replace("FAULT", "assert call < 32, 'illegal memory access'"))
    site = project.site(device="cpu", checkpoint_seconds=0, compile_cache=str(project.folder))
    project.run("hpc.submit", project.sweep(), "--site", site)
    wait_for(lambda: "] done" in project.logs())
    found = [(a["kernels"], a["first_step"], a["last_step"]) for a in attempts_of(project)]
    assert found == [("cpp", 0, 30), ("cpp", 30, 60), ("eager", 60, 100)]
    assert "illegal memory access" in attempts_of(project)[-1]["warnings"][0]
    assert_same_results(project.files(), unbroken)


@pytest.mark.system
def test_a_condition_keeps_the_backend_that_it_began_with(project):
    project.at_start_up(PRETEND.replace("FAULT", "pass"))
    project.env["CXX"] = "/no/such/compiler"
    project.train(project.sweep(seeds=2), "--compile")
    project.env["CXX"] = "sh"
    project.run("hpc.submit", project.sweep(primes=[7, 11]), *LOCALLY, "--compile")
    by_file = [condition_file.read_provenance(path) for path in project.files()]
    assert [[attempt["kernels"] for attempt in attempts] for attempts in by_file] == [
        ["cpp"],
        ["eager", "eager"],
    ]


@pytest.mark.system
def test_each_gpu_gets_a_worker_and_the_parents_environment_is_left_alone(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setattr(probe, "machine", lambda _: probe.Machine("cuda", "A100", 2, True, ""))
    project.at_start_up("import os", "os.mkdir(os.environ['CUDA_VISIBLE_DEVICES'])")
    monkeypatch.setenv("PYTHONPATH", project.env["PYTHONPATH"])
    monkeypatch.chdir(project.folder)
    statuses = survey.take(
        project.root, "tiny", sweep.load(str(project.sweep(primes=[7, 11]))).entries
    )
    assert local.run(
        project.root, "tiny", statuses.statuses, Resources(None, Options(compile=False)), dict
    )
    assert Path("2").is_dir()
    assert Path("5").is_dir()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,5"


def test_a_job_with_an_empty_cache_starts_from_what_an_earlier_one_compiled(tmp_path, monkeypatch):
    root = tmp_path / "runs"
    usual = tmp_path / "tmp"
    root.mkdir()

    def job(device_name, compiles):
        """Returns what its cache held at the start."""
        shutil.rmtree(usual, ignore_errors=True)
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(usual))
        monkeypatch.setenv("TRITON_CACHE_DIR", "")
        with compile_cache.shared(root, device_name):
            cache = Path(os.environ["TRITON_CACHE_DIR"])
            cache.mkdir(parents=True, exist_ok=True)
            held = {path.read_text() for path in cache.iterdir()}
            (cache / compiles).write_text(str(cache / compiles))
        assert all(Path(name).exists() for name in held)
        return {Path(name).name for name in held}

    assert job("A100", "a") == set()
    assert job("A100", "b") == {"a"}
    assert job("H100", "c") == set()
    assert job("A100", "a") == {"a", "b"}
    compile_cache.withdraw(root, "A100")
    assert job("A100", "a") == set()
    for archive in root.glob("*/*.zip"):
        archive.write_bytes(archive.read_bytes()[:40])
    assert job("H100", "d") == set()
    assert job("H100", "d") == {"d"}


def test_the_race_is_run_once_for_a_kind_of_card(tmp_path, monkeypatch):
    cpu = torch.device("cpu")
    timed = []
    chooser = Chooser(tiny_condition(), cpu, seeds=3)
    kernels = EAGER.build(chooser.condition, cpu)

    def take(_, backend):
        return Choice(dataclasses.replace(kernels, backend=backend.name), "", ())

    def rate(condition, kernels, device, p, seeds):
        assert (p, seeds) == (7, 3)  # No more than the task itself needs.
        timed.append(kernels.backend)
        assert race.winner(tmp_path, chooser) == ""  # Other tasks do not wait, nor race too.
        return {"triton": 1.0, "compiled": 2.0}[kernels.backend]

    assert race.winner(tmp_path, chooser) == ""
    monkeypatch.setattr(Chooser, "candidates", lambda _: race.CONTENDERS)
    monkeypatch.setattr(Chooser, "obstacle", lambda *_: "")
    monkeypatch.setattr(Chooser, "take", take)
    monkeypatch.setattr(timing, "rate", rate)
    monkeypatch.setattr(race, "_PATIENCE_SECONDS", 1e12)
    assert race.winner(tmp_path, chooser) == "compiled"
    assert race.winner(tmp_path, Chooser(tiny_condition(p=11, fraction=0.3), cpu)) == "compiled"
    assert timed == ["triton", "compiled"]
    (record,) = tmp_path.glob("*/*.json")
    assert json.loads(record.read_text())["seed_steps_per_second"] == {"triton": 1, "compiled": 2}


@pytest.mark.parametrize(("compiled", "winner"), [(1.2, "triton"), (1.3, "compiled")])
def test_only_a_clear_margin_replaces_the_triton_kernels(compiled, winner):
    assert race.faster({"triton": 1, "compiled": compiled}) == winner


def test_without_a_compiler_the_eager_kernels_train_and_it_says_so(project, unbroken):
    project.env |= {"CXX": "/no/such/compiler", "TORCHINDUCTOR_CACHE_DIR": str(project.folder)}
    assert "warning: running without the C++" in project.train(project.sweep(), "--compile")
    (attempt,) = condition_file.read_provenance(project.files()[0])
    assert attempt["kernels"] == "eager"
    assert "compiler" in attempt["warnings"][0]
    assert_same_results(project.files(), unbroken)


@pytest.mark.system
def test_a_dwindling_ensemble_on_the_cpp_kernels_resumes_to_the_same_bits(project, gate, tmp_path):
    """One worker meets two primes and a dwindling ensemble; the other run is killed and grown."""
    changes = {
        "primes": [7, 13],
        "training__max_steps": 1500,
        "training__early_stop": True,
        "observables__grok_logs": 2,
        "observables__grok_accuracy": 0.0,
        "observables__grok_std": 1.0,
        "observables__train_accuracy": 0.4,
        "observables__stop_steps": 600,
        "observables__stop_logs": 3,
        "observables__stop_std": 100.0,
    }
    whole = Project(tmp_path / "whole", {"LOKY_MAX_CPU_COUNT": "1"})
    whole.train(whole.sweep(seeds=5, **changes), "--compile")
    assert any(len(set(condition_file.read_trajectories(f).logs)) > 1 for f in whole.files())

    sweep = project.sweep(seeds=5, **changes)
    gate.close(after=30)
    process = project.start(
        "hpc.submit", sweep, *LOCALLY, "--compile", "--seeds", 3, "--checkpoint-seconds", 0
    )
    gate.wait()
    process.kill()
    process.wait()
    gate.open()
    project.train(sweep, "--compile", *SAVING_RARELY)
    assert_same_results(project.files(), whole.files())
    for path in project.files():
        assert {attempt["kernels"] for attempt in condition_file.read_provenance(path)} == {"cpp"}
