"""What can be learnt of the Triton kernels without a GPU: how they build, and what they move.

Run with a precision and an architecture, as in `bf16 80`, it prints both. It needs a process
without Triton's interpreter. The product's own step and log run on tensors that have a shape and
no data.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from unittest import mock

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.backends.compiler import GPUTarget

from model import evaluation
from model.backends.triton import kernels, tilings
from model.ensemble import Ensemble, initial_checkpoint
from observables.experiment.condition import Condition

META = torch.device("meta")


@dataclass(frozen=True)
class Build:
    kernel: str
    registers: int
    spilled_bytes: int
    shared_bytes: int
    products: int
    products_on_tensor_cores: int
    tensor_core_instructions: int
    atomics: int
    leaves_products_in_flight: bool
    """Whether a loop goes on to its next turn while one of Hopper's products is still running."""
    blocks_per_multiprocessor: int


class _Card:
    """As much of a driver as compiling asks for."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)


def ensemble_of(condition, precision, architecture=80, seeds=2):
    built = kernels.build(condition, precision, META, architecture)
    checkpoint = initial_checkpoint(condition, [0])
    checkpoint.seeds = torch.arange(seeds).numpy()
    checkpoint.arrays = {k: x.repeat(seeds, axis=0) for k, x in checkpoint.arrays.items()}
    return Ensemble(condition, checkpoint, built, META)


def launches(work):
    """The kernels that `work` would start, each with its arguments."""
    recorded = []

    def note(kernel, grid, warmup, **arguments):
        recorded.append((kernel, arguments))

    with mock.patch.object(triton.JITFunction, "run", note):
        work()
    return recorded


def launches_of_training(ensemble):
    return launches(lambda: (next(ensemble.steps(1)), evaluation.measure(ensemble)))


def compile_launches(recorded, architecture):
    """Compiled by the same route as on a card, and so for the same alignments and constants."""
    triton.runtime.driver.set_active(_Card(architecture))
    compiled = (kernel.run(grid=None, warmup=True, **arguments) for kernel, arguments in recorded)
    return {build.hash: build for build in compiled}


def builds(conditions, precision, architecture):
    ensembles = (ensemble_of(condition, precision, architecture) for condition in conditions)
    recorded = [launch for ensemble in ensembles for launch in launches_of_training(ensemble)]
    return [describe(build) for build in compile_launches(recorded, architecture).values()]


def describe(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    ptx = compiled.asm["ptx"]
    # The layout of each product's result says which units work it out.
    products = re.findall(
        r"(?:tt\.dot|warp_group_dot) .*-> tensor<\w+, (#\w+)", compiled.asm["ttgir"]
    )
    return Build(
        compiled.name,
        registers=int(usage["REG"]),
        spilled_bytes=int(usage["STACK"]) + int(usage["LOCAL"]),
        shared_bytes=compiled.metadata.shared,
        products=len(products),
        products_on_tensor_cores=sum(layout.startswith("#mma") for layout in products),
        tensor_core_instructions=len(re.findall(r"\b(?:mma\.sync|wgmma\.mma_async)\.", ptx)),
        atomics=len(re.findall(r"(?m)^\s*(?:@\S+\s+)?(?:atom|red)\.", ptx)),
        leaves_products_in_flight=bool(re.search(r"pendings = [1-9]", compiled.asm["ttgir"])),
        blocks_per_multiprocessor=_resident_blocks(compiled, int(usage["REG"])),
    )


def _resident_blocks(compiled, registers):
    """Registers are given out in eights, and the driver takes 1 KB of shared memory per block."""
    warps = compiled.metadata.num_warps
    by_registers = 65_536 // (-(-registers // 8) * 8 * 32 * warps)
    shared = tilings.shared_bytes(compiled.metadata.target.arch) + 1_024
    return min(by_registers, shared // (compiled.metadata.shared + 1_024), 64 // warps)


class _TorchTraffic(TorchDispatchMode):
    """Counts the tensors of torch's own operations, other than views and allocations."""

    moved = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if not operation.is_view and "empty" not in operation.__name__:
            self.moved += _bytes_of((arguments, result))
        return result


def _bytes_of(values):
    tensors = (x for x in tree_leaves(values) if isinstance(x, torch.Tensor))
    return sum(x.numel() * x.element_size() for x in tensors)


def bytes_moved(work):
    """An estimate: each tensor of each launch once, and twice if it is both read and written."""
    with _TorchTraffic() as traffic:
        recorded = launches(work)
    updated = ("weights", "first_moments", "second_moments")
    return traffic.moved + sum(
        _bytes_of([*arguments.values(), *map(arguments.get, updated)]) for _, arguments in recorded
    )


def gigabytes(p, precision):
    """Of a step and of a log, for 50 seeds of the paper's model."""
    ensemble = ensemble_of(Condition("add", p, 0.4), precision, seeds=50)
    step = bytes_moved(lambda: next(ensemble.steps(1)))
    return {"step": step / 1e9, "log": bytes_moved(lambda: evaluation.measure(ensemble)) / 1e9}


def most_shared_bytes(width, precision, architecture):
    """Of any kernel, for a model of this width with the widest heads that are served."""
    sizes = {"model.width": width, "model.heads": width // 32, "model.feedforward": 4 * width}
    condition = Condition("add", 113, 0.4).with_settings(sizes)
    return max(build.shared_bytes for build in builds([condition], precision, architecture))


def launch_counts(precision):
    """Of a step and of a log of the paper's model, by kernel."""
    ensemble = ensemble_of(Condition("add", 113, 0.4), precision)
    step = launches(lambda: next(ensemble.steps(1)))
    log = launches(lambda: evaluation.measure(ensemble))
    return {
        "step": Counter(kernel.__name__ for kernel, _ in step),
        "log": Counter(kernel.__name__ for kernel, _ in log),
    }


def main(precision, architecture):
    from hpc.sweeps import sweep  # It needs pydantic, which a stock GPU image lacks.

    variants = {entry.variant: entry.condition for entry in sweep.load("sensitivity").entries}
    paper = [*variants.values(), Condition("add", 397, 0.4)]
    small = sweep.load("small").entries[-1].condition
    models = {"paper": paper, "small": [small, small.with_settings({"model.final_norm": False})]}
    return {
        "builds": {
            name: builds(conditions, precision, architecture) for name, conditions in models.items()
        },
        "gigabytes": {p: gigabytes(p, precision) for p in (113, 397)},
        "launches": launch_counts(precision),
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2])), indent=1, default=asdict))
