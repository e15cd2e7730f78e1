import json
import os

from hpc import cost
from observables.settings import Condition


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
