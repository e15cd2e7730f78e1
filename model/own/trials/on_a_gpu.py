"""Finding, without a GPU, the user's code that would leave a tensor on the CPU.

The code runs on torch's `meta` device, whose tensors have shapes and no values.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from model import network, task
from model.kernels import trained
from model.own.optimisers import OwnOptimisers
from model.own.trials.operations import tensors_in
from model.own.user_code import Code, UserCodeError
from model.reference import initial_network, reference_loss, tensors_of
from observables.experiment.condition import Condition

_EXAMPLES = 3
_META = torch.device("meta")
_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)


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
        tensors = tensors_in(operands)
        on_the_cpu = [x for x in tensors if x.is_cpu and x.ndim]  # A scalar goes anywhere.
        is_mixed = on_the_cpu and any(x.is_meta for x in tensors)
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
    net = initial_network(condition, 0)
    rows = torch.from_numpy(task.examples(condition)[:_EXAMPLES]).to(_META)
    inputs, _ = task.inputs_and_labels(rows)
    with Code(condition.model.own_class, condition.files).running("on a GPU"):
        net.to(_META)
        with _OneDevice():
            net(inputs)
            net.eval()(inputs)
            if condition.observables.spectrum:
                net.represent(inputs)


def _run_loss(condition: Condition) -> None:
    dtype = torch.float64 if condition.training.precision == "fp64" else torch.float32
    logits = torch.empty(_EXAMPLES, condition.classes, dtype=dtype, device=_META)
    labels = torch.empty(_EXAMPLES, dtype=torch.long, device=_META)
    with _OneDevice():
        reference_loss(logits, labels, condition)


def _run_optimiser(condition: Condition) -> None:
    stacked = network.stack(
        [tensors_of(initial_network(condition, 0))], condition.model.architecture
    )
    weights = {name: x.to(_META) for name, x in stacked.items()}
    optimisers = OwnOptimisers(condition, [0], weights, saved=None)
    with _OneDevice():
        optimisers.step(weights, trained(weights), number=1)
