import json
import os

from observables import cost
from observables.condition import Condition


def test_the_benchmark_runs_every_method_and_the_dry_run_uses_it(project):
    project.env["TORCHDYNAMO_DISABLE"] = "1"
    quick = ("--primes", 7, "--precisions", "fp32", "--seeds", 2, "--rounds", 1, "--seconds", 0.01)
    # On one core each method has one layout, and so one process to start.
    core = {min(os.sched_getaffinity(0))}
    output = project.run(
        "hpc.bench", "--device", "cpu", *quick, preexec_fn=lambda: os.sched_setaffinity(0, core)
    )
    assert "running uncompiled" in output
    rows = json.loads((project.root / "bench-cpu.json").read_text())["results"]
    assert [row["method"] for row in rows] == ["plain", "vmap", "ours"]
    flops = cost.flops_per_seed_step(Condition("add", 7, 0.4))
    assert all(row["flops"] == row["rate"] * flops > 0 for row in rows)
    assert "speed measured on" in project.run("hpc.submit", "demo", "--local", "--dry-run")


def test_the_check_names_each_cure_and_the_dry_run_uses_its_rate(project):
    project.env["CXX"] = "/no/such/compiler"
    project.stand_in("nvidia-smi", 'echo "Tesla V100-SXM2-32GB, 470.82.01, 7.0"')
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    output = project.run("hpc.bench", "--check", "--primes", 7, fails=True)
    assert "the driver 470.82.01 is too old" in output
    assert (
        "compiled: fails: the C++ compiler /no/such/compiler was not found; run `module" in output
    )
    assert "eager: passes" in output
    (path,) = project.root.glob("bench-cpu-*.json")
    (row,) = json.loads(path.read_text())["results"]
    hours = 50 * 40_000 / row["rate"] / 3600
    assert f"p = 7: {hours:,.1f} hours on one core" in output
    narrow = ("--operations", "add", "--primes", 7, "--fractions", 0.4)
    estimate = project.run("hpc.submit", "coarse", "--local", "--dry-run", *narrow)
    assert f"{hours:.3g} core-hours" in estimate
