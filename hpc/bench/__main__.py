"""Time a network in a plain loop, vmap and JAX ensembles, and our trainer, logging included."""

import argparse
import json
import os
import sys
from itertools import groupby
from typing import Any

from hpc.worker import probe
from observables.experiment import cost
from observables.store import atomic, layout
from observables.support import command
from observables.support.errors import UserError

_COLUMNS = "{:>5} {:<8} {:<5} {:>7} {:>24} {:>8} {:>8} {:>9} {:>8} {}"
_USUAL_WAYS = {
    "transformer": ("plain", "vmap"),
    "small": ("plain", "vmap"),
    "quadratic": ("plain", "look-up"),
    "decoder": ("plain", "vmap"),
    "mlp": ("plain", "look-up", "vmap"),
}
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
    "kernels",
)


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.bench", __doc__)
    add = result.add_argument
    add("--check", action="store_true", help="only say if this node is fit to train, and how fast")
    add(
        "--model",
        choices=tuple(_USUAL_WAYS),
        default="transformer",
        help="the network to time; small is the transformer of that preset (default: transformer)",
    )
    add(
        "--primes",
        nargs="+",
        type=int,
        metavar="P",
        help="the primes to time (default: 53 113 397, or 23 43 97)",
    )
    add(
        "--precisions",
        nargs="+",
        choices=("fp32", "tf32", "bf16"),
        help="the precisions to time (default: all that the device has; with --check, tf32)",
    )
    add(
        "--seeds",
        type=int,
        metavar="N",
        help="seeds per ensemble (default: 50 on a GPU, 4 on a CPU)",
    )
    add(
        "--device",
        choices=("auto", "cpu", "cuda"),
        default="auto",
        help="what to time; auto takes a GPU if there is one",
    )
    add("--rounds", type=int, default=3, metavar="N", help="timings of each method (default: 3)")
    add(
        "--seconds",
        type=float,
        default=2,
        metavar="S",
        help="least length of a timing (default: 2)",
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.rounds < 1 or (flags.seeds is not None and flags.seeds < 1):
        raise UserError("--rounds and --seeds must be at least 1")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if flags.check:
        from hpc.bench.check import check

        asked = (flags.precisions or ["tf32"], flags.primes, flags.seeds)
        return 0 if check(flags.root, flags.device, *asked) else 1
    _compare(flags)
    return 0


def _compare(flags: argparse.Namespace) -> None:
    from hpc.bench.runner import Case, compare, has_jax

    machine = probe.machine(flags.device)
    device, cores = machine.device, _cores()
    cuda = device == "cuda"
    offered = {"fp32": True, "tf32": cuda, "bf16": machine.has_bf16}
    precisions: list[Any] = flags.precisions or [kind for kind in offered if offered[kind]]
    seeds = flags.seeds or (50 if cuda else 4)
    # Processes × threads. The product always runs one thread per process.
    layouts = [(1, 1)] if cuda or cores == 1 else [(cores, 1), (1, cores)]
    ours, primes = ["ours", "compiled"] if cuda else ["ours"], [53, 113, 397]
    usual = {way: seeds if way == "vmap" else 1 for way in _USUAL_WAYS[flags.model]}
    is_a_transformer = flags.model in ("transformer", "small")
    if flags.model != "transformer":
        primes = [23, 43, 97]
    if not is_a_transformer:
        ours = ["ours"]
        precisions = [each for each in precisions if each != "bf16"] or ["fp32"]
    in_jax = is_a_transformer and probe.in_a_child(has_jax, device)
    jax_precisions: list[Any] = (precisions if cuda else ["fp32"]) if in_jax else []
    by_prime = {
        p: [
            *(
                Case(way, "fp32", p, count, device, *split, flags.model)
                for way, count in usual.items()
                for split in layouts
            ),
            *(
                Case("jax", kind, p, seeds, device, *split, flags.model)
                for kind in jax_precisions
                for split in layouts
            ),
            *(
                Case(way, kind, p, seeds, device, *layouts[0], flags.model)
                for kind in precisions
                for way in ours
            ),
        ]
        for p in flags.primes or primes
    }
    conditions = {p: cases[0].condition for p, cases in by_prime.items()}
    name = machine.name
    print(f"{name}, {cores} cores, torch {machine.torch}, {seeds} seeds per ensemble", flush=True)
    if not flags.precisions and not offered["bf16"]:
        print("bf16 is left out: this device has no instructions for it.")
    kinds: list[Any] = list(dict.fromkeys(["fp32", *precisions]))
    matmuls = [Case("matmul", k, 0, 0, device, *layouts[0]) for k in kinds]
    peaks = {
        c.precision: t.fastest
        for c, t in zip(matmuls, compare(matmuls, flags.rounds, flags.seconds / 2), strict=True)
    }
    print(
        "Matmul peak: " + ", ".join(f"{k} {peak / 1e9:,.0f} GFLOP/s" for k, peak in peaks.items())
    )
    print(_COLUMNS.format(*_HEADINGS), flush=True)
    results = []
    for p, cases in by_prime.items():
        timings = dict(zip(cases, compare(cases, flags.rounds, flags.seconds), strict=True))
        plain_rate = max(timings[case].rate for case in cases if case.method == "plain")
        for _, same_method in groupby(cases, lambda case: (case.method, case.precision)):
            case = max(same_method, key=lambda case: timings[case].rate)
            timing = timings[case]
            flops = timing.rate * cost.flops_per_seed_step(conditions[p])
            results.append(vars(case) | vars(timing) | {"flops": flops})
            _print(results[-1], plain_rate, peaks[case.precision])
    # The dry run scales the transformer's speed, so another network's has a name of its own.
    path = layout.benchmark(
        flags.root, device if flags.model == "transformer" else f"{flags.model}-{device}"
    )
    atomic.replace(path, json.dumps({"device": name, "peaks": peaks, "results": results}, indent=1))
    print(f"Layout is processes x threads. Saved to {path}.")


def _cores() -> int:
    """Count this process's cores, without the library that a stock GPU image may lack."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _print(row: dict[str, Any], plain_rate: float, peak: float) -> None:
    cells = (
        *(row[key] for key in ("p", "method", "precision")),
        f"{row['processes']}x{row['threads']}",
        f"{row['rate']:,.1f} ({row['slowest']:,.1f}-{row['fastest']:,.1f})",
        f"{row['rate'] / plain_rate:.2f}",
        f"{row['peak_bytes'] / 1e9:.2f}",
        f"{row['start_up_seconds']:.0f}" if row["kernels"] else "",
        f"{row['flops'] / peak:.0%}",
        row["kernels"],
    )
    print(
        _COLUMNS.format(*cells),
        *(f"warning: {text}" for text in row["warnings"]),
        sep="\n",
        flush=True,
    )


if __name__ == "__main__":
    command.run(main)
