"""The C++ kernels, compiled for Arm and run in an emulator, against stock PyTorch in float64."""

import os
import shutil
import subprocess
from ctypes import c_long
from pathlib import Path

import pytest
import torch
from helpers import tiny_condition

from model import task
from model.backends.cpp import calls, library
from model.backends.self_check import uneven_network
from model.reference import make_optimiser, reference_loss
from model.update import rates_at
from model.weights import stack, unstack

COMPILER = "aarch64-linux-gnu-g++"
EMULATOR = "qemu-aarch64"
pytestmark = pytest.mark.skipif(
    not (os.environ.get("GROKFSS_THOROUGH") or all(map(shutil.which, (COMPILER, EMULATOR)))),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user",
)


def run_on_arm(condition, target, processor, weights, batch, folder):
    """Return the losses, and by name the gradients and the weights after one step."""
    program = folder / "through_pipes"
    flags = [flag for flag in library.flags(condition.model, target) if flag != "-shared"]
    source = Path(__file__).with_name("through_pipes.cpp")
    include = f"-I{library.SOURCE.parent}"
    subprocess.run([COMPILER, *flags, "-static", include, source, "-o", program], check=True)

    training = condition.training
    model = calls._describe(condition, weight=weights)
    rule = calls._Update(*training.betas, training.eps, 0, *rates_at(condition, 1))
    parts = [model, rule, c_long(len(batch)), batch.numpy(), *model.tensors[: len(weights)]]
    for name, weight in weights.items():
        parts += [c_long(len(name) + 1), name.encode() + b"\0", weight.numpy()]
    command = [EMULATOR, "-cpu", processor, program]
    output = subprocess.check_output(command, input=b"".join(map(bytes, parts)))

    counts = [weight.numel() for weight in weights.values() for _ in range(2)]
    numbers = torch.frombuffer(bytearray(output), dtype=torch.float32)
    losses, *tensors = numbers.split([len(batch), *counts])
    return (
        losses,
        dict(zip(weights, tensors[::2], strict=True)),
        dict(zip(weights, tensors[1::2], strict=True)),
    )


@pytest.mark.parametrize(
    ("target", "processor", "tolerance"),
    [
        (library.Target(4, in_bf16=False), "neoverse-n1", 1e-5),
        (library.Target(4, in_bf16=True, instructions=(library.ARM_BF16,)), "max", 0.02),
    ],
    ids=["fp32", "bf16"],
)
def test_losses_gradients_and_a_step(target, processor, tolerance, tmp_path):
    condition = tiny_condition(p=37, model__width=42, model__feedforward=37, model__layers=2)
    network = uneven_network(condition, 0)
    weights = stack([network.state_dict()])
    batch = torch.from_numpy(task.examples(condition))[:70]
    losses, gradients, stepped = run_on_arm(condition, target, processor, weights, batch, tmp_path)

    loss = reference_loss(network.double()(batch[:, :2]), batch[:, 2], condition)
    assert losses.mean().item() == pytest.approx(loss.item(), rel=tolerance)
    loss.backward()
    expected = stack([{name: x.grad for name, x in network.named_parameters()}])
    for name, true in expected.items():
        assert (gradients[name] - true.flatten()).norm() < tolerance * true.norm(), name

    # Adam's first step follows the signs of tiny gradients, so the reference takes the kernels'.
    theirs = unstack({name: x.view_as(weights[name]) for name, x in gradients.items()}, 0)
    for name, weight in network.named_parameters():
        weight.grad = theirs[name].double().contiguous()
    make_optimiser(network, condition).step()
    for name, true in stack([network.state_dict()]).items():
        torch.testing.assert_close(stepped[name].double(), true.flatten(), rtol=1e-5, atol=1e-6)
