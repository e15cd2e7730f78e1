import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from hpc.bench.runner import Case
from hpc.sweeps import sweep
from observables.experiment import cost
from observables.experiment.condition import Condition


def test_the_small_model_is_that_of_the_preset():
    timed = Case("ours", "fp32", 29, 8, "cpu", model="small").condition
    preset = sweep.load("small").entries[0].condition
    assert timed.model == preset.model
    assert timed.training == replace(preset.training, max_steps=40_000, early_stop=False)


@pytest.mark.system
def test_the_benchmark_runs_every_method_and_the_dry_run_uses_it(project):
    project.env["CXX"] = "/no/such/compiler"
    quick = ("--primes", 7, "--precisions", "fp32", "--seeds", 2, "--rounds", 1, "--seconds", 0.01)
    # On one core each method has one layout, and so one process to start.
    core = {min(os.sched_getaffinity(0))}
    output = project.run(
        "hpc.bench", "--device", "cpu", *quick, preexec_fn=lambda: os.sched_setaffinity(0, core)
    )
    assert "running without the C++ kernels" in output
    rows = json.loads((project.root / "bench-cpu.json").read_text())["results"]
    assert [row["method"] for row in rows] == ["plain", "vmap", "jax", "ours"]
    flops = cost.flops_per_seed_step(Condition("add", 7, 0.4))
    assert all(row["flops"] == row["rate"] * flops > 0 for row in rows)
    assert "speed measured on" in project.run("hpc.submit", "demo", "--local", "--dry-run")


@pytest.mark.system
def test_the_check_names_each_cure_and_the_dry_run_uses_its_rate(project):
    project.env["CXX"] = "/no/such/compiler"
    project.stand_in("nvidia-smi", 'echo "Tesla V100-SXM2-32GB, 470.82.01, 7.0"')
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    output = project.run("hpc.bench", "--check", "--primes", 7, fails=True)
    assert "the driver 470.82.01 is too old" in output
    assert "cpp: fails: the C++ compiler /no/such/compiler was not found; run `module" in output
    assert "eager: passes" in output
    (path,) = project.root.glob("bench-cpu-*.json")
    (row,) = json.loads(path.read_text())["results"]
    hours = 50 * 40_000 / row["rate"] / 3600
    assert f"p = 7: {hours:,.1f} hours on one core" in output
    narrow = ("--operations", "add", "--primes", 7, "--fractions", 0.4)
    estimate = project.run("hpc.submit", "coarse", "--local", "--dry-run", *narrow)
    assert f"{hours:.3g} core-hours" in estimate


JAX_AGAINST_TORCH = """
import jax, numpy as np, torch
from hpc.bench import jax_ensemble
from model import reference, task
from model.update import rates_at
from observables.experiment.condition import Condition

condition = Condition("add", 11, 0.5).with_settings({"training.precision": "fp32"})
batch, network = task.examples(condition), reference.initial_network(condition, 0)
state = jax.tree.map(lambda x: x[0], jax_ensemble.initial_state(condition, 1))
step = jax.jit(jax_ensemble.step, static_argnums=0)
weights, _, _ = step(condition, state, batch, np.array(rates_at(condition, 1)))
optimiser = reference.make_optimiser(network, condition)
reference.reference_step(network, optimiser, torch.from_numpy(batch), 1, condition)
for name, true in reference.tensors_of(network).items():
    if not name.endswith("in_proj_bias"):  # Adam moves the key's bias by rounding errors alone.
        move = np.linalg.norm(true.numpy() - state[0][name])
        print(np.linalg.norm(weights[name] - true.numpy()) / move)
"""


@pytest.mark.system
def test_the_jax_ensemble_takes_the_reference_networks_step(project):
    # JAX has a process to itself, because its threads would make the tests' forks unsafe.
    command = [sys.executable, "-c", JAX_AGAINST_TORCH]
    errors = subprocess.check_output(command, env=project.env, text=True).split()
    assert len(errors) == 28
    assert max(map(float, errors)) < 0.02
