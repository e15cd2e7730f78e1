"""Time other tilings of the Triton kernels on a card, for the paper's model.

    PYTHONPATH=. python tests/model/triton_kernels/time_tilings.py bf16 [CANDIDATES.json]

It prints each tiling's microseconds per step of 50 seeds, with its registers and shared memory.
The file maps kernels' names to lists of tilings, and replaces `CANDIDATES`. A tiling that is copied
into `tilings.py` must then pass `make test-triton`, because a count of stages alone can race.
"""

import json
import multiprocessing
import os
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch
import without_a_card

from model import device as devices
from model.backends.triton import kernels, tilings
from model.backends.triton.tilings import Tiling
from model.ensemble import Ensemble, initial_checkpoint
from observables.experiment.condition import Condition

CUDA = torch.device("cuda")
PAPER = Condition("add", 113, 0.4)
SEEDS = 66  # Their blocks fill the 132 multiprocessors of an H100 evenly.
STEPS = 5


def _grid(shapes, units, stages):
    return [
        (rows, unit_count, warps, stage_count)
        for rows, warps in shapes
        for unit_count in units
        for stage_count in stages
    ]


_BY_ROWS = [(64, 4), (128, 8)]
CANDIDATES = {
    "layer_forward": _grid(_BY_ROWS, [16, 32, 64], [2, 3]),
    "feedforward_backward": _grid(_BY_ROWS, [16, 32, 64], [2, 3]),
    "feedforward_weight_gradients": _grid([(16, 4), (32, 4), (64, 4)], [64], [2, 3])
    + _grid([(16, 8), (32, 8), (64, 8)], [128], [2, 3]),
    "attention_backward": _grid(_BY_ROWS, [0], [1, 2, 3]),
    "projection_backward": _grid([*_BY_ROWS, (64, 8)], [32, 64], [2, 3]),
    "linear_gradients": _grid([(32, 4), (64, 4), (64, 8)], [64, 128], [1, 3]),
    "embedding_gradients": _grid([(32, 4), (64, 4), (128, 8)], [64, 128], [1, 3]),
    "head_forward": _grid(_BY_ROWS, [32, 64, 128], [1, 2]),
    "decoder_backward": _grid(_BY_ROWS, [16, 32, 64], [1, 2]),
    "pooling_backward": _grid([(16, 4), (32, 4), (32, 8), (64, 8)], [0], [1]),
}


def tiled_as(changes):
    usual = tilings.choose
    return mock.patch.object(tilings, "choose", lambda *given: usual(*given) | changes)


def compile_one(precision, architecture, name, tiling):
    """Put a kernel's builds in Triton's cache, and describe them. One that fails has none."""
    with tiled_as({name: tiling}):
        ensemble = without_a_card.ensemble_of(PAPER, precision, architecture)
    step = without_a_card.launches(lambda: next(ensemble.steps(1)))
    launches = [launch for launch in step if launch[0].__name__ == name]
    try:
        builds = without_a_card.compile_launches(launches, architecture).values()
    except RuntimeError:
        return []
    return [without_a_card.describe(build) for build in builds]


def microseconds_by_kernel(precision, changes, checkpoint):
    with tiled_as(changes):
        built = kernels.build(PAPER, precision, CUDA, devices.compute_capability(CUDA))
    ensemble = Ensemble(PAPER, checkpoint, built, CUDA)
    next(ensemble.steps(1))
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        list(ensemble.steps(1 + STEPS))
        torch.cuda.synchronize()
    totals = Counter()
    for event in profile.events():
        totals[event.name] += event.device_time * 50 / SEEDS / STEPS
    return totals


def time_candidates(precision, candidates):
    """Return each kernel's timed tilings, fastest first, as (microseconds, tiling, builds)."""
    architecture = devices.compute_capability(CUDA)
    usual = tilings.choose(PAPER.model.width, precision, architecture)
    tried = [(name, Tiling(*sizes)) for name, grid in candidates.items() for sizes in grid]
    tried = list(dict.fromkeys([*usual.items(), *tried]))
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as pool:
        jobs = {pair: pool.submit(compile_one, precision, architecture, *pair) for pair in tried}
        checkpoint = initial_checkpoint(PAPER, range(SEEDS))
    waiting = defaultdict(list)
    timed = defaultdict(list)
    for (name, tiling), job in jobs.items():
        if job.result() and all(build.blocks_per_multiprocessor for build in job.result()):
            waiting[name].append(tiling)
    # Each kernel is timed alone, so one step can try a tiling of every kernel.
    while changes := {name: queue.pop(0) for name, queue in waiting.items() if queue}:
        totals = microseconds_by_kernel(precision, changes, checkpoint)
        for name, tiling in changes.items():
            timed[name].append((totals[name], tiling, jobs[name, tiling].result()))
    return {name: sorted(rows, key=lambda row: row[0]) for name, rows in timed.items()}


def show(timed):
    for name, rows in timed.items():
        print(name)
        for microseconds, tiling, builds in rows:
            print(
                f"  {microseconds:6.0f} us  {tuple(tiling)!s:30}"
                f" {max(build.registers for build in builds):3} registers,"
                f" {max(build.spilled_bytes for build in builds):4} bytes spilled,"
                f" {max(build.shared_bytes for build in builds) // 1024:3} KB,"
                f" {min(build.blocks_per_multiprocessor for build in builds)} blocks"
            )


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv[2]).read_text()) if len(sys.argv) > 2 else CANDIDATES
    show(time_candidates(sys.argv[1], asked))
