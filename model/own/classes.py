"""Building a user's network, which a sweep file names as FILE.py:CLASS."""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from torch import nn

from model.own.user_code import Code, UserCodeError
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer


def build(condition: Condition) -> nn.Module:
    """Build the user's class. Raises `UserCodeError` if that fails or gives no usable module."""
    pointer = Pointer.parse(condition.model.kind)
    code = Code(pointer, condition.files)
    sizes, named = _arguments(condition, _parameters(code))
    shown = [str(size) for size in sizes]
    shown += [f"{name}={value!r}" for name, value in named.items()]
    with code.running(f"when built as {pointer.name}({', '.join(shown)})"):
        own_class = code.fetch()
        network = own_class(*sizes, **named)
        if not isinstance(network, nn.Module):
            raise TypeError("it must be an nn.Module with represent(inputs) and forward(inputs)")
        if condition.observables.spectrum and not hasattr(network, "represent"):
            raise TypeError(
                "it needs represent(inputs) for the spectrum; add that method, or set spectrum = "
                "false under [observables]"
            )
        _fill_lazy_tensors(network, condition)
    if condition.files:  # Whoever calls the network later, it must find its files.
        for name in ("forward", "represent"):
            method = getattr(network, name, None)
            if method and not isinstance(method, nn.Module):
                setattr(network, name, partial(Code.call, code, method))
    return network


@torch.no_grad()
def _fill_lazy_tensors(network: nn.Module, condition: Condition) -> None:
    """Give lazy layers and empty caches their shapes, which a checkpoint needs, by a first pass."""
    tensors = [*network.parameters(), *network.buffers()]
    shaped = [tensor for tensor in tensors if not nn.parameter.is_lazy(tensor) and tensor.numel()]
    if len(shaped) == len(tensors):
        return
    values = [tensor.clone() for tensor in shaped]
    modes = {module: module.training for module in network.modules()}
    for module in modes:
        module.training = False
    network(torch.zeros(2, condition.inputs, dtype=torch.long if condition.tokens else None))
    for module, is_training in modes.items():
        module.training = is_training
    for tensor, value in zip(shaped, values, strict=True):
        tensor.copy_(value)


def check_default_dropout(code: Code) -> None:
    """Raise `UserCodeError` if the class has dropout by default, which a rate of 0 would leave on.

    A rate of 0 cannot be told from none, because it is the setting's own default.
    """
    dropout = _parameters(code).get("dropout")
    if dropout and dropout.default is not dropout.empty and dropout.default:
        raise UserCodeError(
            f"{code.pointer.file}:{code.pointer.name} would take its own default, dropout = "
            f"{dropout.default}, where the sweep asks for 0; remove that default"
        )


def _parameters(code: Code) -> dict[str, inspect.Parameter]:
    with code.running("on loading"):
        return dict(inspect.signature(code.fetch()).parameters)


def _arguments(
    condition: Condition, parameters: dict[str, inspect.Parameter]
) -> tuple[list[int], dict[str, Any]]:
    """Return the three sizes that every class is given by position, and the rest by name."""
    model = condition.model
    names = list(parameters)
    sizes = [condition.tokens, condition.classes, model.width]
    # Stored weights of such a class fit only this size, and their key does not record it.
    if names[:1] == ["inputs"] and not condition.has_pairs:
        sizes[0] = condition.inputs
    named: dict[str, Any] = {}
    if "inputs" in names[1:]:
        named["inputs"] = condition.inputs
    labels = parameters.get("labels") if "labels" in names[3:] else None
    if labels and (condition.labels > 1 or labels.default is labels.empty):
        named["labels"] = condition.labels
    dropout = parameters.get("dropout")
    if model.dropout or (dropout and dropout.default is dropout.empty):
        named["dropout"] = model.dropout
    return sizes, named | copy.deepcopy(dict(model.options))
