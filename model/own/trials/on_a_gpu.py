"""Learning on a CPU what a user's code would do on a GPU, by watching torch's operations.

`Recorder` notes what each one allocates. `obstacle` finds code that would leave a tensor on the
CPU, by running it on torch's `meta` device, whose tensors have shapes and no values.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from model import task
from model.device import weight_type
from model.own.optimisers import OwnOptimiser
from model.own.trials import of_training
from model.own.user_code import Code, UserCodeError
from model.reference import initial_network, reference_loss
from observables.experiment.condition import Condition

_EXAMPLES = 3
_META = torch.device("meta")
_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)


class Recorder(TorchDispatchMode):
    """Notes each of torch's operations in its block."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[int] = []
        """For each operation, how many numbers it allocated."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **(kwargs or {}))
        is_new = not (operation.is_view or operation._schema.is_mutable)
        allocated = _tensors_in(result) if is_new else []
        self.sizes.append(sum(tensor.numel() for tensor in allocated))
        return result


def _tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class MixedDevicesError(RuntimeError):
    """One operation was given tensors on two devices."""


class _OneDevice(TorchDispatchMode):
    """Refuses to mix devices where CUDA would. `meta` alone lets many such operations pass."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        operands = (args, kwargs)
        if operation.overloadpacket in _INDEXING and args[0].is_meta:
            operands = (args[0], args[2:])  # Its indices may be on the CPU.
        tensors = _tensors_in(operands)
        # A scalar goes anywhere.
        on_the_cpu = [tensor for tensor in tensors if tensor.is_cpu and tensor.ndim]
        is_mixed = on_the_cpu and any(tensor.is_meta for tensor in tensors)
        if is_mixed and operation.overloadpacket is not _aten.copy_:
            shape = tuple(on_the_cpu[0].shape)
            raise MixedDevicesError(f"a tensor of shape {shape} stays on the CPU")
        return operation(*args, **(kwargs or {}))


def obstacle(condition: Condition) -> str:
    """Say where the user's network, loss or optimiser would fail on every GPU, or return ""."""
    trials = (
        (_run_network, condition.model.own_class),
        (_run_loss, condition.training.own_loss),
        (_run_optimiser, condition.training.own_optimiser),
    )
    for run, pointer in trials:
        try:
            if pointer:
                run(condition)
        except UserCodeError as error:
            # Any other error may only mean that the code needs real values.
            if isinstance(error.__cause__, MixedDevicesError):
                return str(error)
    return ""


def _run_network(condition: Condition) -> None:
    assert condition.model.own_class
    network = initial_network(condition, 0)
    rows = torch.from_numpy(task.examples(condition)[:_EXAMPLES]).to(_META)
    inputs, _ = task.divide(condition, rows)
    with Code(condition.model.own_class, condition.files).running("on a GPU"):
        network.to(_META)
        with _OneDevice():
            network(inputs)
            network.eval()(inputs)
            if condition.observables.spectrum:
                network.represent(inputs)


def _run_loss(condition: Condition) -> None:
    dtype = weight_type(condition.training.precision)
    logits = torch.empty(_EXAMPLES, condition.outputs, dtype=dtype, device=_META)
    labels = of_training.example_labels(condition, _EXAMPLES).to(_META)
    with _OneDevice():
        reference_loss(logits, labels, condition)


def _run_optimiser(condition: Condition) -> None:
    assert condition.training.own_optimiser
    network = initial_network(condition, 0).to(_META)
    parameters = {
        name: weight for name, weight in network.named_parameters() if weight.requires_grad
    }
    optimiser = OwnOptimiser(condition, parameters).optimiser
    for weight in parameters.values():
        weight.grad = torch.empty_like(weight)
    with Code(condition.training.own_optimiser, condition.files).running("on a GPU"), _OneDevice():
        optimiser.step()
