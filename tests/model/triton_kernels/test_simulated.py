"""The Triton kernels' compiled instructions, executed on a CPU by a simulator of PTX."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import CHECKOUT

SIMULATOR = CHECKOUT.parent / "shared" / "ptx"


@pytest.mark.skipif(not SIMULATOR.exists(), reason="needs the simulator in ../shared/ptx")
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_three_steps_and_a_log_have_no_fault_and_the_references_numbers(precision, architecture):
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": f"{CHECKOUT}:{SIMULATOR}"}
    command = [
        sys.executable,
        Path(__file__).with_name("simulated.py"),
        precision,
        str(architecture),
    ]
    result = json.loads(subprocess.check_output(command, env=env))
    assert result["faults"] == []
    assert len(result["comparisons"]) > 400
    assert [name for name, error, limit in result["comparisons"] if not error < limit] == []
