"""Calling the functions that network.cpp exports, on torch's tensors, through `ctypes`."""

import ctypes
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_float, c_long, c_void_p

import torch
from torch import Tensor

from model.backends.cpp.library import Library
from model.kernels import Scores
from model.update import decays
from model.weights import Weights
from observables.experiment.condition import Condition


class _Tensor(ctypes.Structure):
    """Mirrors `Tensor` in parameters.h."""

    _fields_ = (
        ("name", c_char_p),
        ("weight", c_void_p),
        ("gradient", c_void_p),
        ("first", c_void_p),
        ("second", c_void_p),
        ("rows", c_long),
        ("columns", c_long),
        ("decays", c_bool),
    )


class _Update(ctypes.Structure):
    """Mirrors `Update` in parameters.h."""

    _fields_ = (
        ("beta1", c_double),
        ("beta2", c_double),
        ("eps", c_double),
        ("clip_norm", c_double),
        ("shrink", c_double),
        ("step_size", c_double),
        ("unbias", c_double),
    )


class _Model(ctypes.Structure):
    """Mirrors `Model` in network.cpp."""

    _fields_ = (
        ("seeds", c_long),
        ("tokens", c_long),
        ("classes", c_long),
        ("layers", c_long),
        ("gelu", c_bool),
        ("final_norm", c_bool),
        ("weight_of_squares", c_float),
        ("tensors", POINTER(_Tensor)),
        ("tensor_count", c_long),
    )


def adamw_step(
    library: Library,
    condition: Condition,
    weights: Weights,
    first: Weights,
    second: Weights,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    training = condition.training
    seeds, size, _ = batch.shape
    update = _Update(*training.betas, training.eps, training.clip_norm, *rates.tolist())
    norms = torch.empty(seeds)
    library.functions.step(
        byref(_describe(condition, weight=weights, first=first, second=second)),
        byref(update),
        _address(batch, torch.int64),
        c_long(size),
        _address(norms),
    )
    return norms


def gradients(library: Library, condition: Condition, weights: Weights, batch: Tensor) -> Weights:
    grads = {name: torch.empty_like(weight) for name, weight in weights.items()}
    library.functions.gradients(
        byref(_describe(condition, weight=weights, gradient=grads)),
        _address(batch, torch.int64),
        c_long(batch.shape[1]),
    )
    return grads


def tabulate(library: Library, condition: Condition, weights: Weights) -> Tensor:
    model = _describe(condition, weight=weights)
    tables = torch.empty(model.seeds, library.functions.table_size(c_long(model.tokens)))
    library.functions.tabulate(byref(model), _address(tables))
    return tables


def evaluate(
    library: Library, condition: Condition, weights: Weights, tables: Tensor, rows: Tensor
) -> Scores:
    shape = (len(tables), len(rows))
    losses = torch.empty(shape)
    correct = torch.empty(shape, dtype=torch.bool)
    pooled = torch.empty(*shape, condition.model.width)
    library.functions.evaluate(
        byref(_describe(condition, weight=weights)),
        _address(tables),
        _address(rows, torch.int64),
        c_long(len(rows)),
        _address(losses),
        _address(correct, torch.bool),
        _address(pooled),
    )
    return Scores(losses, correct, pooled)


def _describe(condition: Condition, **groups: Weights) -> _Model:
    """Describe the network to the C++ code. `groups` are named as the addresses in `_Tensor`."""
    weights = groups["weight"]
    tensors = (_Tensor * len(weights))()
    for tensor, (name, weight) in zip(tensors, weights.items(), strict=True):
        tensor.name = name.encode()
        tensor.rows = weight.shape[1] if weight.ndim == 3 else 1
        tensor.columns = weight.shape[-1]
        tensor.decays = decays(condition.training, weight)
        for field, group in groups.items():
            setattr(tensor, field, _address(group[name]))
    seeds, classes = weights["decoder.bias"].shape
    weights_of_squares = {"cross_entropy": 0, "mse": 1, "mean_mse": 1 / classes}
    return _Model(
        seeds=seeds,
        tokens=weights["embedding.weight"].shape[1],
        classes=classes,
        layers=condition.model.layers,
        gelu=condition.model.activation == "gelu",
        final_norm=condition.model.final_norm,
        weight_of_squares=weights_of_squares[condition.training.loss],
        tensors=tensors,
        tensor_count=len(weights),
    )


def _address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> c_void_p:
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.dtype == dtype):
        raise TypeError(f"the C++ kernels need a contiguous CPU tensor of {dtype}")
    return c_void_p(tensor.data_ptr())
