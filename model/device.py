"""Choosing the device, setting up the process for it, and measuring the precision in force."""

import ctypes
import os
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from model import driver
from model.own import unlisted
from model.own.user_code import Code
from observables.experiment import outside_data
from observables.experiment.condition import Condition
from observables.experiment.settings import Precision
from observables.support.errors import UserError

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def open_device(wanted: str) -> torch.device:
    """Return the device for `auto`, `cpu` or `cuda`.

    It raises `UserError` if a GPU should work and does not, so that a job is never billed for a
    GPU while it trains on the CPU.
    """
    if wanted == "cpu" or (wanted == "auto" and not _should_have_a_gpu()):
        return torch.device("cpu")
    try:
        torch.ones(8, 8, device="cuda").square().sum().item()
    except (RuntimeError, AssertionError) as error:
        if torch.version.cuda is None:
            advice = "this torch was built without CUDA. Install a CUDA build"
        else:
            advice = f"{error}. If the node is broken, add it to `exclude` in the site profile"
        advice = driver.first_misfit() or advice
        raise UserError(
            f"CUDA does not work on {platform.node()}: {advice}; to train without a GPU, pass "
            "--device cpu"
        ) from error
    return torch.device("cuda")


def _should_have_a_gpu() -> bool:
    # Slurm names the GPUs of a batch job in the first variable, and those of `srun` in the second.
    if os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"):
        return True
    # Unlike `is_available`, the count also holds the GPUs whose driver is too old.
    return torch.version.cuda is not None and torch.cuda.device_count() > 0


def compute_capability(device: torch.device) -> int:
    """Return a GPU's compute capability, as in 80 for the A100."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Queue a copy to the device. The memory is pinned, or the copy would wait for the queue."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def download(tensors: dict[str, Tensor]) -> Callable[[], dict[str, np.ndarray]]:
    """Queue copies to the host. The function returned waits for them, and for nothing later."""
    copies = {
        name: tensor.to("cpu", non_blocking=True, copy=True) for name, tensor in tensors.items()
    }
    arrived = None
    if any(tensor.is_cuda for tensor in tensors.values()):
        arrived = torch.cuda.Event(blocking=True)  # Its waiter sleeps, and leaves the core free.
        arrived.record()

    def wait() -> dict[str, np.ndarray]:
        if arrived is not None:
            arrived.synchronize()
        return {name: tensor.numpy() for name, tensor in copies.items()}

    return wait


def prepare_process(condition: Condition | None = None) -> None:
    """Set up torch and the allocator for a process that does nothing but train `condition`."""
    if condition and condition.pointers:
        unlisted.refuse_from_now_on()
        outside_data.check_listed(condition.files)
        # A user's file may set torch's precision or threads as it loads.
        for pointer in condition.pointers:
            Code(pointer, condition.files).fetch()
    # One thread fixes the order of every sum; more cores are better spent on more conditions.
    torch.set_num_threads(1)
    # Weight decay drives unused weights into the denormal range, where a CPU is far slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # Keep freed activations in the heap instead of faulting their pages in at every step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def set_precision(
    precision: Precision, device: torch.device, condition: Condition | None = None
) -> torch.dtype:
    """Ask torch for a precision to train `condition` in, and return the matmuls' input type."""
    allow_tf32 = precision == "tf32" and device.type == "cuda"
    torch.backends.cuda.matmul.allow_tf32 = allow_tf32
    torch.backends.cudnn.allow_tf32 = allow_tf32  # For convolutions, where it is on by default.
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if has_vector_bf16(device):
        # Allowing bf16 moves fp32 products from MKL to oneDNN, twice as fast on AMD's AVX-512
        # cores. oneDNN takes up the offer only with AMX, so here the arithmetic stays fp32.
        allowed = "none" if condition and _is_tiny(condition) else "bf16"
        torch.backends.mkldnn.matmul.fp32_precision = allowed  # type: ignore[attr-defined]
    return torch.bfloat16 if precision == "bf16" else weight_type(precision)


def weight_type(precision: Precision) -> torch.dtype:
    """Return the type in which the weights are held. Lower precisions round only the products."""
    return torch.float64 if precision == "fp64" else torch.float32


def _is_tiny(condition: Condition) -> bool:
    """Tell whether a matmul could be so small that torch does not give it to oneDNN.

    torch's threshold counts all seeds together, so a seed's rounding would then depend on how many
    seeds are beside it.
    """
    model = condition.model
    return min(model.width, model.feedforward, condition.training.batch_size) < 32


def precision_in_force(
    dtype: torch.dtype, device: torch.device, matmul: Callable[[Tensor, Tensor], Tensor] = torch.bmm
) -> Precision:
    """Measure a matmul's precision, since environment variables can override what torch is told."""
    if dtype == torch.float64:  # Nothing overrides this one.
        return "fp64"
    noise = torch.randn(2, 2, 256, 256, generator=torch.Generator().manual_seed(0))
    exact = noise[0].double() @ noise[1].double()
    a, b = noise.to(device, dtype)
    error = (matmul(a, b).cpu() - exact).norm() / exact.norm()
    # Rounding the inputs to 24, 11 and 8 bits gives errors near 3e-7, 3e-4 and 3e-3.
    if error < 1e-5:
        return "fp32"
    return "tf32" if error < 1.2e-3 else "bf16"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    for line in _cpu_info().splitlines():
        if line.startswith("model name"):
            return line.partition(": ")[2]
    return platform.machine()


def has_bf16(device: torch.device) -> bool:
    """Tell whether the hardware multiplies in bf16. torch's emulation is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "bf16" in _cpu_info()


def has_vector_bf16(device: torch.device) -> bool:
    """Tell whether this is a CPU whose fastest bf16 product is AVX-512's, as it has no AMX unit."""
    return device.type == "cpu" and "avx512_bf16" in _cpu_info() and "amx" not in _cpu_info()


def cpu_has(feature: str) -> bool:
    """Tell whether the processor has the instructions to which Linux gives this name."""
    return feature in _cpu_info().split()


@cache
def _cpu_info() -> str:
    info = Path("/proc/cpuinfo")
    return info.read_text() if info.exists() else ""
