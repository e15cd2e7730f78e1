"""The C++ backend, which trains the transformer in bf16 on a CPU with AVX-512.

This file compiles network.cpp and calls it through `ctypes`. The kernels take a block of pairs
through the whole network while it is in the cache, and do the elementwise work on each product's
results while they are in registers. torch's compiler does neither.
"""

import ctypes
import subprocess
import tempfile
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_long, c_void_p
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from model.backends import toolchain
from model.backends.cpp import gelu_spline
from model.backends.torch_kernels import prepare_table
from model.device import has_vector_bf16
from model.kernels import Kernels, can_be_fused, decays
from model.network import Scores, Weights
from observables.condition import Condition
from observables.settings import ModelSettings

# Named rather than -march=native, so that every kind of node runs the same code.
_INSTRUCTIONS = ("fma", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512bf16")


class _Tensor(ctypes.Structure):
    """Mirrors `Tensor` in parameters.h."""

    _fields_ = (
        ("name", c_char_p),
        *((name, c_void_p) for name in ("weight", "first", "second")),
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
        *((name, c_bool) for name in ("gelu", "final_norm", "mse")),
        ("tensors", POINTER(_Tensor)),
        ("tensor_count", c_long),
    )


def serves(condition: Condition, device: torch.device) -> bool:
    """Tell whether the kernels implement this condition on this device.

    Rows must be whole tiles, and heads must be whole vectors or share one evenly.
    """
    model = condition.model
    head = max(1, model.width // model.heads)
    whole_tiles = model.width % 32 == 0 and model.feedforward % 32 == 0
    whole_heads = head % 16 == 0 or 16 % head == 0
    in_bf16 = condition.training.precision == "bf16" and has_vector_bf16(device)
    return whole_tiles and whole_heads and in_bf16 and can_be_fused(condition, "cpp")


def build(condition: Condition, device: torch.device) -> Kernels:
    """Return the kernels, which compile when they are first called."""
    return Kernels(
        backend="cpp",
        precision="bf16",
        step=partial(_step, condition),
        prepare=partial(prepare_table, torch.bfloat16),
        evaluate=partial(_evaluate, condition),
        chunk_numbers=2**21,
    )


def _step(
    condition: Condition, w: Weights, first: Weights, second: Weights, batch: Tensor, rates: Tensor
) -> Tensor:
    training, (seeds, size, _) = condition.training, batch.shape
    update = _Update(*training.betas, training.eps, training.clip_norm, *rates.tolist())
    norms = torch.empty(seeds)
    _library(condition.model).step(
        byref(_describe(condition, w, first, second)),
        byref(update),
        _address(batch, torch.int64),
        c_long(size),
        _address(norms),
    )
    return norms


def _evaluate(condition: Condition, w: Weights, table: Tensor, rows: Tensor) -> Scores:
    shape = (len(table), len(rows))
    losses, correct = torch.empty(shape), torch.empty(shape, dtype=torch.bool)
    pooled = torch.empty(*shape, condition.model.width)
    _library(condition.model).evaluate(
        byref(_describe(condition, w)),
        _address(table),
        _address(rows, torch.int64),
        c_long(len(rows)),
        _address(losses),
        _address(correct, torch.bool),
        _address(pooled),
    )
    return Scores(losses, correct, pooled)


def _describe(condition: Condition, w: Weights, *moments: Weights) -> _Model:
    """Describe the network and the addresses of its tensors to the C++ code."""
    model, training = condition.model, condition.training
    tensors = [
        _Tensor(
            name.encode(),
            *(_address(group[name]) for group in (w, *moments)),
            rows=weight.shape[1] if weight.ndim == 3 else 1,
            columns=weight.shape[-1],
            decays=decays(training, weight),
        )
        for name, weight in w.items()
    ]
    (seeds, classes), (_, tokens, _) = w["decoder.bias"].shape, w["embedding.weight"].shape
    switches = (model.activation == "gelu", model.final_norm, training.loss == "mse")
    return _Model(
        seeds, tokens, classes, model.layers, *switches, (_Tensor * len(w))(*tensors), len(w)
    )


def _address(tensor: Tensor, dtype: torch.dtype = torch.float32) -> c_void_p:
    if not (tensor.is_cpu and tensor.is_contiguous() and tensor.dtype == dtype):
        raise TypeError(f"the C++ kernels need a contiguous CPU tensor of {dtype}")
    return c_void_p(tensor.data_ptr())


def _library(model: ModelSettings) -> ctypes.CDLL:
    return _compile(model.width, model.heads, model.feedforward)


@cache
def _compile(width: int, heads: int, feedforward: int) -> ctypes.CDLL:
    """Compile and load the kernels for these sizes.

    Each process compiles afresh, since that takes only seconds, and a kill can then leave no broken
    library behind.
    """
    definitions = {
        "WIDTH": width,
        "HEADS": heads,
        "FEEDFORWARD": feedforward,
        "GELU_SPACING": gelu_spline.SPACING,
        "GELU_CUBICS": ",".join(map(str, gelu_spline.cubics().flat)),
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = Path(folder, "network.so")
        command = [
            *toolchain.cpp_compiler(),
            *("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC"),
            "-fvisibility=hidden",
            *(f"-m{name}" for name in _INSTRUCTIONS),
            *(f"-D{name}={value}" for name, value in definitions.items()),
            *(str(Path(__file__).with_name("network.cpp")), "-o", str(library)),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise RuntimeError(
                f"{command[0]} ended with status {done.returncode}. {' '.join(errors[:1])}"
            )
        return ctypes.CDLL(str(library))
