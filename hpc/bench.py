"""Time the paper's model in a plain loop, a vmap ensemble and our trainer, logging included."""

import argparse
import json
import os
from itertools import groupby
from typing import Any

from hpc import cost
from observables import atomic, command
from observables.errors import UserError

_COLUMNS = "{:>5} {:<6} {:<5} {:>7} {:>24} {:>8} {:>8} {:>9} {:>8}"
_HEADINGS = (
    "p",
    "method",
    "",
    "layout",
    "seed-steps/s (range)",
    "vs plain",
    "peak GB",
    "compile s",
    "of peak",
)


def _parse() -> argparse.Namespace:
    parser = command.parser("hpc.bench", __doc__)
    add = parser.add_argument
    add("--primes", nargs="+", type=int, default=[53, 113, 397], metavar="P")
    add(
        "--precisions",
        nargs="+",
        choices=("fp32", "tf32", "bf16"),
        help="default: all the device has",
    )
    add("--seeds", type=int, metavar="N", help="per ensemble (default: 50 on a GPU, 4 on a CPU)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto")
    add("--rounds", type=int, default=3, metavar="N", help="timings of each method (default: 3)")
    add(
        "--seconds",
        type=float,
        default=2,
        metavar="S",
        help="least length of a timing (default: 2)",
    )
    flags = parser.parse_args()
    if flags.rounds < 1 or (flags.seeds is not None and flags.seeds < 2):
        raise UserError("--rounds must be at least 1, and --seeds at least 2")
    return flags


def main() -> int:
    flags = _parse()
    import torch

    from hpc.bench_runner import Case, compare
    from model import device as devices

    device = devices.open_device(flags.device)
    cuda, cores = device.type == "cuda", command.usable_cores()
    offered = {"fp32": True, "tf32": cuda, "bf16": devices.has_bf16(device)}
    precisions: list[Any] = flags.precisions or [kind for kind in offered if offered[kind]]
    seeds = flags.seeds or (50 if cuda else 4)
    # Processes × threads. The product always runs one thread per process.
    layouts = [(1, 1)] if cuda or cores == 1 else [(cores, 1), (1, cores)]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    plan = {
        p: [
            *(Case("plain", "fp32", p, 1, device.type, *layout) for layout in layouts),
            *(Case("vmap", "fp32", p, seeds, device.type, *layout) for layout in layouts),
            *(Case("ours", kind, p, seeds, device.type, *layouts[0]) for kind in precisions),
        ]
        for p in flags.primes
    }
    conditions = {p: cases[0].condition for p, cases in plan.items()}
    name = devices.device_name(device)
    print(
        f"{name}, {cores} cores, torch {torch.__version__}, {seeds} seeds per ensemble", flush=True
    )
    if not flags.precisions and not offered["bf16"]:
        print("bf16 is left out: this device has no instructions for it.")
    kinds: list[Any] = list(dict.fromkeys(["fp32", *precisions]))
    matmuls = [Case("matmul", k, 0, 0, device.type, *layouts[0]) for k in kinds]
    peaks = {
        c.precision: t.fastest
        for c, t in zip(matmuls, compare(matmuls, flags.rounds, flags.seconds / 2), strict=True)
    }
    print(
        "Matmul peak: " + ", ".join(f"{k} {peak / 1e9:,.0f} GFLOP/s" for k, peak in peaks.items())
    )
    print(_COLUMNS.format(*_HEADINGS), flush=True)
    results = []
    for p, cases in plan.items():
        timed = zip(cases, compare(cases, flags.rounds, flags.seconds), strict=True)
        methods = groupby(timed, lambda each: (each[0].method, each[0].precision))
        best = [max(layouts, key=lambda each: each[1].rate) for _, layouts in methods]
        for case, timing in best:
            flops = timing.rate * cost.flops_per_seed_step(conditions[p])
            results.append(vars(case) | vars(timing) | {"flops": flops})
            _print(results[-1], best[0][1].rate, peaks[case.precision])
    path = flags.root / cost.benchmark_file(device.type)
    atomic.replace(path, json.dumps({"device": name, "peaks": peaks, "results": results}, indent=1))
    print(f"Layout is processes x threads. Saved to {path}, for --dry-run's estimates.")
    return 0


def _print(row: dict[str, Any], plain_rate: float, peak: float) -> None:
    cells = (
        *(row[key] for key in ("p", "method", "precision")),
        f"{row['processes']}x{row['threads']}",
        f"{row['rate']:,.1f} ({row['slowest']:,.1f}-{row['fastest']:,.1f})",
        f"{row['rate'] / plain_rate:.2f}",
        f"{row['peak_bytes'] / 1e9:.2f}",
        f"{row['start_up_seconds']:.0f}" if row["method"] == "ours" else "",
        f"{row['flops'] / peak:.0%}",
    )
    print(
        _COLUMNS.format(*cells),
        *(f"warning: {text}" for text in row["warnings"]),
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    command.run(main)
