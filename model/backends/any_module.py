"""The eager kernels for any `nn.Module`, which `torch.func` batches over seeds."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, func, nn

from model.backends import autograd_kernels
from model.kernels import Kernels
from model.network import Weights
from model.reference import FIXED, Network, initial_network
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
    stepped, logged = (
        _ForwardOrRepresent(initial_network(condition, 0)).to(device) for _ in range(2)
    )
    logged.eval()

    def in_a_step(w: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = _call(stepped, w, inputs)
        return logits, logits[..., :0]

    def in_a_log(w: Weights, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = _call(logged, w, inputs)
        has_spectrum = condition.observables.spectrum
        return logits, _call(logged, w, inputs, represent=True) if has_spectrum else logits[..., :0]

    return autograd_kernels.build(condition, device, in_a_step, in_a_log)


def _call(
    module: _ForwardOrRepresent, w: Weights, inputs: Tensor, represent: bool = False
) -> Tensor:
    """Run each seed's network on that seed's inputs, for logits or for representations."""

    def of_one_seed(tensors: Weights, inputs: Tensor) -> Tensor:
        named = {f"network.{name.removeprefix(FIXED)}": x for name, x in tensors.items()}
        return func.functional_call(module, named, (inputs, represent))

    # The fused attention kernels have no batching rule on every device.
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH), _without_fused_layers():
        return func.vmap(of_one_seed)(w, inputs)


@contextmanager
def _without_fused_layers() -> Iterator[None]:
    """Keep torch's transformer layers from their path for evaluation mode, which cannot batch."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
