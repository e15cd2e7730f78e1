"""Compiling network.cpp for one model and one kind of processor, and loading it."""

import ctypes
import platform
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from model import device as devices
from model.backends import toolchain
from observables.experiment.settings import ModelSettings

SOURCE = Path(__file__).with_name("network.cpp")

_LANGUAGE = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno")
_SHARED_LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden")
# Named rather than -march=native, so that every node with these instructions runs the same code.
_AVX2 = ("-mavx2", "-mfma")
_AVX512 = (*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl")
ARM_BF16 = "-march=armv8.2-a+bf16"


class Target(NamedTuple):
    """The kind of code to compile."""

    lanes: int
    """The floats in a vector: 4, 8 or 16."""
    in_bf16: bool
    instructions: tuple[str, ...] = ()
    """The compiler's flags for them. With none, the code runs on any processor, if slowly."""


class Library:
    """Compiled kernels. They can be pickled, so that another process need not compile them."""

    def __init__(self, image: bytes) -> None:
        self._image = image
        with _scratch() as folder:
            path = Path(folder, "network.so")
            path.write_bytes(image)
            self.functions = ctypes.CDLL(str(path))
        self.functions.table_size.restype = ctypes.c_long

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self._image,)


def native_target(in_bf16: bool) -> Target:
    """Return the fastest target that this processor runs."""
    capability = torch.backends.cpu.get_cpu_capability()
    if capability == "AVX512":
        has_bf16 = in_bf16 and devices.cpu_has("avx512_bf16")
        return Target(16, in_bf16, (*_AVX512, "-mavx512bf16") if has_bf16 else _AVX512)
    if capability == "AVX2":
        return Target(8, in_bf16, _AVX2)
    has_bf16 = in_bf16 and platform.machine() == "aarch64" and devices.cpu_has("bf16")
    return Target(4, in_bf16, (ARM_BF16,) if has_bf16 else ())


def flags(model: ModelSettings, target: Target) -> tuple[str, ...]:
    """Return the compiler's flags for this model's sizes and this target."""
    definitions = {
        "WIDTH": model.width,
        "HEADS": model.heads,
        "FEEDFORWARD": model.feedforward,
        "LANES": target.lanes,
        "BF16": int(target.in_bf16),
    }
    return (
        *_LANGUAGE,
        *_SHARED_LIBRARY,
        *target.instructions,
        *(f"-D{name}={value}" for name, value in definitions.items()),
    )


def compiled(model: ModelSettings, target: Target) -> Library:
    """Compile the kernels, once in each process.

    Nothing is kept on disk, since compiling takes only seconds, and a kill can then leave no broken
    library behind.
    """
    return _compiled((*toolchain.cpp_compiler(), *flags(model, target)))


@cache
def _compiled(command: tuple[str, ...]) -> Library:
    with _scratch() as folder:
        output = Path(folder, "network.so")
        done = subprocess.run(
            [*command, SOURCE, "-o", output], capture_output=True, text=True, check=False
        )
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "error" in line]
            raise RuntimeError(
                f"{command[0]} ended with status {done.returncode}. {' '.join(errors[:1])}"
            )
        return Library(output.read_bytes())


def _scratch() -> tempfile.TemporaryDirectory[str]:
    folder = toolchain.cpp_folder()
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)
