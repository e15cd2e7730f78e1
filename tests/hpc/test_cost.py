import os
import re
import subprocess
import sys

import pytest
import torch
from helpers import tiny_condition
from torch.utils.flop_counter import FlopCounterMode

from model import evaluation
from model.backends import EAGER
from model.ensemble import Ensemble, initial_checkpoint
from observables.experiment import cost

CPU = torch.device("cpu")


def batched_products(shape, first, second, **options):
    """torch's counter knows `baddbmm`, but not its form that works in place."""
    return 2 * first.numel() * second[-1]


@pytest.mark.parametrize("layers", [1, 3])
def test_the_arithmetic_is_what_torch_counts(layers):
    sizes = {"model__layers": layers, "model__width": 24, "model__feedforward": 40}
    condition = tiny_condition(p=31, training__log_every=3, training__batch_size=50, **sizes)
    ensemble = Ensemble(
        condition, initial_checkpoint(condition, [0, 1]), EAGER.build(condition, CPU), CPU
    )
    in_place = {torch.ops.aten.baddbmm_: batched_products}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        list(ensemble.steps(3))
        evaluation.measure(ensemble)
    # A log pads its 961 pairs to 992.
    ours = 2 * 3 * cost.flops_per_seed_step(condition)
    assert ours <= counter.get_total_flops() < 1.025 * ours


def test_the_dry_run_of_several_sweeps_has_one_script_and_totals_without_exponents(project):
    sweeps = [project.sweep(name=name, primes=[p]) for name, p in (("a", 7), ("b", 11))]
    output = project.run("hpc.submit", *sweeps, "--partition", "a100", "--dry-run")
    assert output.count("#!/bin/bash") == 1
    assert re.search(r"In all: 2 conditions .* GPU-hours.* MB of disk", output)
    assert not re.search(r"\de-0\d", output.partition("#!")[0])


def test_a_reader_that_has_gone_is_no_error(project):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "hpc.submit", project.sweep(), "--local", "--dry-run"]
    options = {"cwd": project.folder, "env": project.env, "stderr": subprocess.PIPE}
    result = subprocess.run(command, stdout=writing, **options)
    os.close(writing)
    assert result.stderr == b""
