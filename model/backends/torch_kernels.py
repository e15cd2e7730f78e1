"""The transformer's kernels in torch's operations: eager, or on a GPU compiled.

Seeds, tokens and evaluated pairs are dynamic axes and all rates are tensors, so one compilation
serves every prime, fraction and weight decay, however many seeds are still training.
"""

import dataclasses
import os
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from model import device as devices
from model import network
from model.backends import autograd_kernels, triton
from model.backends.autograd_kernels import chunk_numbers
from model.backends.torch_blocks import TorchBlocks, token_table
from model.kernels import Kernels, by_autograd, dynamic, step_arguments
from model.network import Scores, Weights
from model.update import update
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings, TrainingSettings


def eager(condition: Condition, device: torch.device) -> Kernels:
    if condition.training.own_loss:
        return autograd_kernels.build(condition, device, partial(_forward, condition))
    dtype = devices.set_precision(condition.training.precision, device, condition)
    return of_type(condition, dtype, device)


def of_type(condition: Condition, dtype: torch.dtype, device: torch.device) -> Kernels:
    """Return eager kernels whose matmuls take `dtype`, without changing torch's own settings."""
    arguments = (condition.model, condition.training, dtype)
    return Kernels(
        backend="eager",
        precision=devices.precision_in_force(dtype, device),
        step=partial(_step, *arguments),
        prepare=partial(prepare_table, dtype),
        evaluate=partial(_evaluate, *arguments),
        chunk_numbers=chunk_numbers(device),
        gradients=partial(gradients, *arguments),
    )


def _forward(condition: Condition, w: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
    dtype = w["position"].dtype
    blocks = TorchBlocks(condition.model, condition.training, dtype, w, token_table(w, dtype))
    without_labels = functional.pad(inputs, (0, 1))
    pooled = blocks.pool(network.encode(blocks, condition.model, without_labels))
    return blocks.decode(pooled), pooled


def compiled(condition: Condition, device: torch.device) -> Kernels:
    plain = eager(condition, device)
    torch._dynamo.config.recompile_limit = 1_000  # Each variant of the model counts as one.
    # The compiler advises TF32 wherever it is off, but the precision is the sweep's to choose.
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
    compiler = partial(torch.compile, fullgraph=True, dynamic=False)
    return dataclasses.replace(
        plain, backend="compiled", step=compiler(plain.step), evaluate=compiler(plain.evaluate)
    )


def compiler_lacks(device: torch.device) -> str:
    """Say what `torch.compile` is missing here, with the cure, or return "" if nothing is."""
    if torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "the environment turns torch.compile off"
    return triton.lacks(device)  # torch's compiler writes Triton.


def prepare_table(dtype: torch.dtype, w: Weights) -> Tensor:
    return dynamic(token_table(w, dtype), 0, 2)


def gradients(
    model: ModelSettings, training: TrainingSettings, dtype: torch.dtype, w: Weights, batch: Tensor
) -> Weights:
    def total_loss(w: Weights) -> Tensor:
        blocks = TorchBlocks(model, training, dtype, w, token_table(w, dtype))
        return network.total_loss(blocks, model, batch)

    if torch.compiler.is_compiling():
        return torch.func.grad(total_loss)(w)
    return by_autograd(total_loss, w)


def _step(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    w: Weights,
    *arguments: Any,
) -> Tensor:
    state, batch, rates = step_arguments(training, arguments)
    return update(training, w, state, gradients(model, training, dtype, w, batch), rates)


def _evaluate(
    model: ModelSettings,
    training: TrainingSettings,
    dtype: torch.dtype,
    w: Weights,
    table: Tensor,
    rows: Tensor,
) -> Scores:
    batch = rows.expand(table.shape[0], -1, -1)
    return network.scores(TorchBlocks(model, training, dtype, w, table), model, batch)
