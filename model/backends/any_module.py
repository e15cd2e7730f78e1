"""The eager kernels for any `nn.Module`, which `torch.func` batches over seeds."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, func, nn

from model.backends import autograd_kernels
from model.kernels import Kernels
from model.reference import Network, initial_network
from model.weights import FIXED, Weights
from observables.experiment.condition import Condition


class _ForwardOrRepresent(nn.Module):
    """Offers a network's `forward` and `represent` as one `forward`, for `functional_call`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, represent: bool) -> Tensor:
        return self.network.represent(inputs) if represent else self.network(inputs)


def build(condition: Condition, device: torch.device) -> Kernels:
    """Return kernels for the condition's network."""
    # Steps take the network as it was built, in training mode, and logs take it in evaluation mode.
    stepped = _ForwardOrRepresent(initial_network(condition, 0)).to(device)
    logged = _ForwardOrRepresent(initial_network(condition, 0)).to(device)
    logged.eval()

    def in_a_step(weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = _call(stepped, weights, inputs)
        return logits, logits[..., :0]  # A step needs no representations, so they are empty.

    def in_a_log(weights: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = _call(logged, weights, inputs)
        if not condition.observables.spectrum:
            return logits, logits[..., :0]
        return logits, _call(logged, weights, inputs, represent=True)

    return autograd_kernels.build(condition, device, in_a_step, in_a_log)


def run_batched(network: Network, weights: Weights, inputs: Tensor, represent: bool) -> Tensor:
    """Run a network as its kernels would, with each seed's weights on that seed's inputs."""
    return _call(_ForwardOrRepresent(network), weights, inputs, represent)


def _call(
    module: _ForwardOrRepresent, weights: Weights, inputs: Tensor, represent: bool = False
) -> Tensor:
    """Run each seed's network on that seed's inputs, for logits or for representations."""

    def of_one_seed(tensors: Weights, inputs: Tensor) -> Tensor:
        named = {f"network.{name.removeprefix(FIXED)}": tensor for name, tensor in tensors.items()}
        return func.functional_call(module, named, (inputs, represent))

    # The fused attention kernels have no batching rule on every device.
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), _without_fused_layers():
        return func.vmap(of_one_seed)(weights, inputs)


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """Keep torch's transformer layers from their path for evaluation mode, which cannot batch."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
