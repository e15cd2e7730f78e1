"""Calling the functions that network.cpp exports, on torch's tensors, through `ctypes`."""

import ctypes
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_float, c_long, c_void_p

import torch
from torch import Tensor

from model.backends.cpp.library import Library
from model.kernels import decays
from model.network import Scores, Weights
from observables.experiment.condition import Condition


class _Tensor(ctypes.Structure):
    """Mirrors `Tensor` in parameters.h."""

    _fields_ = (
        ("name", c_char_p),
        *((name, c_void_p) for name in ("weight", "gradient", "first", "second")),
        *((name, c_long) for name in ("rows", "columns")),
        ("decays", c_bool),
    )


class _Update(ctypes.Structure):
    """Mirrors `Update` in parameters.h."""

    _fields_ = tuple(
        (name, c_double)
        for name in ("beta1", "beta2", "eps", "clip_norm", "shrink", "step_size", "unbias")
    )


class _Model(ctypes.Structure):
    """Mirrors `Model` in network.cpp."""

    _fields_ = (
        *((name, c_long) for name in ("seeds", "tokens", "classes", "layers")),
        *((name, c_bool) for name in ("gelu", "final_norm")),
        ("weight_of_squares", c_float),
        ("tensors", POINTER(_Tensor)),
        ("tensor_count", c_long),
    )


def adamw_step(
    library: Library,
    condition: Condition,
    w: Weights,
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
        byref(_describe(condition, weight=w, first=first, second=second)),
        byref(update),
        _address(batch, torch.int64),
        c_long(size),
        _address(norms),
    )
    return norms


def gradients(library: Library, condition: Condition, w: Weights, batch: Tensor) -> Weights:
    grads = {name: torch.empty_like(weight) for name, weight in w.items()}
    library.functions.gradients(
        byref(_describe(condition, weight=w, gradient=grads)),
        _address(batch, torch.int64),
        c_long(batch.shape[1]),
    )
    return grads


def tabulate(library: Library, condition: Condition, w: Weights) -> Tensor:
    model = _describe(condition, weight=w)
    tables = torch.empty(model.seeds, library.functions.table_size(c_long(model.tokens)))
    library.functions.tabulate(byref(model), _address(tables))
    return tables


def evaluate(
    library: Library, condition: Condition, w: Weights, tables: Tensor, rows: Tensor
) -> Scores:
    shape = (len(tables), len(rows))
    losses = torch.empty(shape)
    correct = torch.empty(shape, dtype=torch.bool)
    pooled = torch.empty(*shape, condition.model.width)
    library.functions.evaluate(
        byref(_describe(condition, weight=w)),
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
    w = groups["weight"]
    tensors = (_Tensor * len(w))()
    for tensor, (name, weight) in zip(tensors, w.items(), strict=True):
        tensor.name = name.encode()
        tensor.rows = weight.shape[1] if weight.ndim == 3 else 1
        tensor.columns = weight.shape[-1]
        tensor.decays = decays(condition.training, weight)
        for field, group in groups.items():
            setattr(tensor, field, _address(group[name]))
    seeds, classes = w["decoder.bias"].shape
    weights_of_squares = {"cross_entropy": 0, "mse": 1, "mean_mse": 1 / classes}
    return _Model(
        seeds=seeds,
        tokens=w["embedding.weight"].shape[1],
        classes=classes,
        layers=condition.model.layers,
        gelu=condition.model.activation == "gelu",
        final_norm=condition.model.final_norm,
        weight_of_squares=weights_of_squares[condition.training.loss],
        tensors=tensors,
        tensor_count=len(w),
    )


def _address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> c_void_p:
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.dtype == dtype):
        raise TypeError(f"the C++ kernels need a contiguous CPU tensor of {dtype}")
    return c_void_p(tensor.data_ptr())
