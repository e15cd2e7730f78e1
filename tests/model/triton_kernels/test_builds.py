"""The Triton kernels as a card would get them, compiled ahead of time, and the bytes they move."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import CHECKOUT

from model.backends import triton
from model.backends.triton import tilings
from observables.experiment.condition import Condition

# A product that is still running at the end of a loop's turn may race with the next turn's loads,
# if its tile is also read in another way. The simulator finds no race in these kernels.
MAY_LEAVE_PRODUCTS_IN_FLIGHT = {"projection_backward"}
# Gigabytes that torch's compiled kernels move in a step and a log, counted from their source.
COMPILED_STEP = {"tf32": {"113": 6.8, "397": 7.9}, "bf16": {"113": 4.5, "397": 5.5}}
COMPILED_LOG_AT_397 = {"tf32": 574, "bf16": 347}


def without_the_interpreter(*arguments):
    paths = [str(CHECKOUT), str(Path(__file__).parent)]
    env = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(paths)}
    return json.loads(subprocess.check_output([sys.executable, *arguments], env=env))


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_they_fit_the_card_use_its_tensor_cores_and_move_less(precision, architecture):
    report = without_the_interpreter("-m", "without_a_card", precision, str(architecture))
    for model in ("paper", "small"):
        assert len({build["kernel"] for build in report["builds"][model]}) == 14
        for build in report["builds"][model]:
            assert (build["spilled_bytes"], build["atomics"]) == (0, 0), build
            assert build["blocks_per_multiprocessor"] >= 1, build
            if build["leaves_products_in_flight"]:
                assert build["kernel"] in MAY_LEAVE_PRODUCTS_IN_FLIGHT, build
            assert build["products_on_tensor_cores"] == build["products"], build
            assert bool(build["tensor_core_instructions"]) == bool(build["products"]), build
    for p, gigabytes in COMPILED_STEP[precision].items():
        assert report["gigabytes"][p]["step"] <= gigabytes / 2
    assert report["gigabytes"]["397"]["log"] <= COMPILED_LOG_AT_397[precision] / 5

    if architecture == tilings.AMPERE:
        most = max(build["shared_bytes"] for build in report["builds"]["paper"])
        stated = tilings.SHARED_BYTES_NEEDED[128]
        assert most == stated if precision == "tf32" else most <= stated
        for build in report["builds"]["small"]:
            assert build["shared_bytes"] <= tilings.SHARED_BYTES_NEEDED[64], build

    step = report["launches"]["step"]
    assert (step["round_matrices"], step["sum_parts"], step["adamw"]) == (1, 2, 3)
    assert sum(step.values()) == 25

    assert report["launches"]["log"]["token_table"] == 1
    # The token table takes the place of the products for the query, the key and the value.
    layers = [build for build in report["builds"]["paper"] if build["kernel"] == "layer_forward"]
    assert sorted(build["products"] for build in layers) == [3, 6, 6, 6]


def test_a_width_of_64_takes_the_stated_shared_memory_on_an_a40():
    code = "import without_a_card; print(without_a_card.most_shared_bytes(64, 'tf32', 86))"
    assert without_the_interpreter("-c", code) == tilings.SHARED_BYTES_NEEDED[64]


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize(
    ("architecture", "widest"),
    [(75, 0), (80, 128), (86, 64), (89, 64), (90, 128), (100, 128), (120, 64), (990, 64)],
)
def test_a_card_is_served_only_at_widths_that_fit_it(architecture, widest, precision, monkeypatch):
    monkeypatch.setattr(triton, "is_interpreted", lambda: False)
    monkeypatch.setattr(triton, "compute_capability", lambda _: architecture)
    for width in (32, 64, 72, 128, 136):
        settings = {"model.width": width, "model.heads": 8, "training.precision": precision}
        condition = Condition("add", 113, 0.4).with_settings(settings)
        assert triton.serves(condition, torch.device("cuda")) == (width <= widest), width
