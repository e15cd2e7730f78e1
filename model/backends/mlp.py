"""The eager kernels for the MLP. Over tokens, its first layer is a sum of rows."""

from functools import partial

import torch
from torch import Tensor

from model.backends import autograd_kernels, in_groups, stacked
from model.kernels import Kernels
from model.networks import ACTIVATIONS
from model.update import fused_update
from model.weights import Weights
from observables.experiment.condition import Condition
from observables.experiment.settings import ModelSettings


def build(condition: Condition, device: torch.device) -> Kernels:
    kernels = autograd_kernels.build(
        condition, device, partial(forward, condition.model), update=fused_update
    )
    return in_groups.on_a_cpu(kernels, condition, device)


def forward(model: ModelSettings, weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Do what `networks.Perceptron` does, for all seeds."""
    activation = ACTIVATIONS[model.activation]
    if inputs.is_floating_point():
        x = stacked.linear(weights, "hidden.0", inputs)
    else:
        tables = weights["hidden.0.weight"].unflatten(1, (inputs.shape[-1], -1))
        x = stacked.sum_of_rows(tables, inputs) + weights["hidden.0.bias"][:, None]
    x = activation(x)
    for index in range(1, model.layers):
        x = activation(stacked.linear(weights, f"hidden.{index}", x))
    return stacked.linear(weights, "decoder", x), x
