"""The eager kernels for any `nn.Module`, which `torch.func` batches over seeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, func, nn

from model import device as devices
from model.backends.torch_blocks import losses_of, scores_of
from model.backends.torch_kernels import chunk_numbers, update
from model.kernels import Kernels, by_autograd, step_arguments, trained
from model.network import Scores, Weights
from model.reference import FIXED, Network, initial_network
from model.task import inputs_and_labels
from observables.condition import Condition
from observables.settings import TrainingSettings


class _ForwardOrRepresent(nn.Module):
    """Offers a network's `forward` and `represent` as one `forward`, for `functional_call`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pairs: Tensor, represent: bool) -> Tensor:
        return self.network.represent(pairs) if represent else self.network(pairs)


def build(condition: Condition, device: torch.device) -> Kernels:
    """Return kernels for the condition's network. They work in fp32, or on a GPU in tf32."""
    devices.set_precision(condition.training.precision, device, condition)
    # Steps take the network as it was built, in training mode, and logs take it in evaluation mode.
    stepped, logged = (
        _ForwardOrRepresent(initial_network(condition, 0)).to(device) for _ in range(2)
    )
    return Kernels(
        backend="eager",
        precision=devices.precision_in_force(torch.float32, device),
        step=partial(_step, stepped, condition.training),
        prepare=lambda w: None,
        evaluate=partial(_evaluate, logged.eval(), condition.training),
        chunk_numbers=chunk_numbers(device),
    )


def _call(
    module: _ForwardOrRepresent, w: Weights, pairs: Tensor, represent: bool = False
) -> Tensor:
    """Run each seed's network on that seed's pairs, for logits or for representations."""

    def of_one_seed(tensors: Weights, pairs: Tensor) -> Tensor:
        named = {f"network.{name.removeprefix(FIXED)}": x for name, x in tensors.items()}
        return func.functional_call(module, named, (pairs, represent))

    # The fused attention kernels have no batching rule on every device.
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), _without_fused_layers():
        return func.vmap(of_one_seed)(w, pairs)


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """Keep torch's transformer layers from their path for evaluation mode, which cannot batch."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _step(
    module: _ForwardOrRepresent, training: TrainingSettings, w: Weights, *arguments: Any
) -> Tensor:
    state, batch, rates = step_arguments(training, arguments)
    inputs, labels = inputs_and_labels(batch)

    def total_loss(leaves: Weights) -> Tensor:
        logits = _call(module, w | leaves, inputs)
        return losses_of(training, logits, labels).mean(dim=1).sum()

    return update(training, w, state, by_autograd(total_loss, trained(w)), rates)


@torch.no_grad()
def _evaluate(
    module: _ForwardOrRepresent, training: TrainingSettings, w: Weights, _: None, rows: Tensor
) -> Scores:
    batch = rows.expand(len(next(iter(w.values()))), -1, -1)
    inputs, labels = inputs_and_labels(batch)
    logits, pooled = (_call(module, w, inputs, represent) for represent in (False, True))
    return scores_of(training, logits, pooled, labels)
