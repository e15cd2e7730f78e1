"""The benchmark's table: which ways of training are timed, and how they compare."""

import json
import os
import sys
from itertools import groupby
from pathlib import Path
from typing import Any

from hpc.bench import runner
from hpc.bench.runner import Case
from hpc.worker import probe
from observables.experiment import cost
from observables.experiment.settings import Precision
from observables.store import atomic, layout

_TRANSFORMERS = ("transformer", "small")
_BASELINES = {
    "transformer": ("plain", "vmap"),
    "small": ("plain", "vmap"),
    "quadratic": ("plain", "look-up"),
    "decoder": ("plain", "vmap"),
    "mlp": ("plain", "look-up", "vmap"),
}
_COLUMNS = "{:>5} {:<8} {:<5} {:>7} {:>24} {:>8} {:>8} {:>9} {:>8} {}"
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


def compare(
    root: Path,
    wanted: str,
    model: str,
    precisions: list[Precision] | None,
    primes: list[int] | None,
    seeds: int | None,
    rounds: int,
    seconds: float,
) -> None:
    """Time every method on the `wanted` device, print a table, and store the results."""
    machine = probe.machine(wanted)
    device = machine.device
    seeds = seeds or (50 if device == "cuda" else 4)
    primes = primes or ([53, 113, 397] if model == "transformer" else [23, 43, 97])
    lacks_bf16 = not precisions and not machine.has_bf16
    precisions = _precisions(machine, model, precisions)
    in_jax = model in _TRANSFORMERS and probe.in_a_child(runner.has_jax, device)
    by_prime = {p: _cases(model, p, seeds, device, precisions, in_jax) for p in primes}
    # Made before any timing, so that a size which is no prime is refused at once.
    conditions = {p: cases[0].condition for p, cases in by_prime.items()}

    print(
        f"{machine.name}, {_cores()} cores, torch {machine.torch}, {seeds} seeds per ensemble",
        flush=True,
    )
    if lacks_bf16:
        print("bf16 is left out: this device has no instructions for it.")
    peaks = _matmul_peaks(device, precisions, rounds, seconds / 2)
    shown = [f"{precision} {peak / 1e9:,.0f} GFLOP/s" for precision, peak in peaks.items()]
    print("Matmul peak: " + ", ".join(shown))
    print(_COLUMNS.format(*_HEADINGS), flush=True)
    results = []
    for p, cases in by_prime.items():
        rows = _time_fastest_layouts(cases, rounds, seconds)
        plain_rate = next(row["rate"] for row in rows if row["method"] == "plain")
        for row in rows:
            row["flops"] = row["rate"] * cost.flops_per_seed_step(conditions[p])
            _print_row(row, plain_rate, peaks[row["precision"]])
        results += rows

    # The dry run scales the transformer's speed, so another network's has a name of its own.
    name = device if model == "transformer" else f"{model}-{device}"
    path = layout.benchmark(root, name)
    record = {"device": machine.name, "peaks": peaks, "results": results}
    atomic.replace(path, json.dumps(record, indent=1))
    print(f"Layout is processes x threads. Saved to {path}.")


def _precisions(
    machine: probe.Machine, model: str, asked: list[Precision] | None
) -> list[Precision]:
    """Return the precisions that were asked for or else the device's, if the model has them."""
    offered: list[Precision] = ["fp32"]
    if machine.device == "cuda":
        offered.append("tf32")
    if machine.has_bf16:
        offered.append("bf16")
    precisions = asked or offered
    if model not in _TRANSFORMERS:
        precisions = [precision for precision in precisions if precision != "bf16"]
    return precisions or ["fp32"]


def _cases(
    model: str, p: int, seeds: int, device: str, precisions: list[Precision], in_jax: bool
) -> list[Case]:
    """List what to time at one prime, with the layouts of one method side by side."""
    layouts = _layouts(device)
    cases = []
    for method in _BASELINES[model]:
        together = seeds if method == "vmap" else 1
        for processes, threads in layouts:
            cases.append(Case(method, "fp32", p, together, device, processes, threads, model))
    if in_jax:
        jax_precisions: list[Precision] = precisions if device == "cuda" else ["fp32"]
        for precision in jax_precisions:
            for processes, threads in layouts:
                cases.append(Case("jax", precision, p, seeds, device, processes, threads, model))
    ours = ["ours", "compiled"] if device == "cuda" and model in _TRANSFORMERS else ["ours"]
    processes, threads = layouts[0]
    for precision in precisions:
        for method in ours:
            cases.append(Case(method, precision, p, seeds, device, processes, threads, model))
    return cases


def _layouts(device: str) -> list[tuple[int, int]]:
    """Return the numbers of processes and threads to try. Our trainer always has the first."""
    cores = _cores()
    if device == "cuda" or cores == 1:
        return [(1, 1)]
    return [(cores, 1), (1, cores)]


def _cores() -> int:
    """Count this process's cores, without the library that a stock GPU image may lack."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _matmul_peaks(
    device: str, precisions: list[Precision], rounds: int, seconds: float
) -> dict[Precision, float]:
    """Measure the FLOP/s of a large product, in these precisions and in the baselines' fp32."""
    processes, threads = _layouts(device)[0]
    with_fp32: list[Precision] = ["fp32", *precisions]
    cases = [
        Case("matmul", precision, 0, 0, device, processes, threads)
        for precision in dict.fromkeys(with_fp32)
    ]
    timings = runner.time_in_turns(cases, rounds, seconds)
    return {case.precision: timing.fastest for case, timing in zip(cases, timings, strict=True)}


def _time_fastest_layouts(cases: list[Case], rounds: int, seconds: float) -> list[dict[str, Any]]:
    """Time the cases, and return a row for each method and precision in its fastest layout."""
    timings = dict(zip(cases, runner.time_in_turns(cases, rounds, seconds), strict=True))
    rows = []
    for _, same_method in groupby(cases, lambda case: (case.method, case.precision)):
        fastest = max(same_method, key=lambda case: timings[case].rate)
        rows.append(vars(fastest) | vars(timings[fastest]))
    return rows


def _print_row(row: dict[str, Any], plain_rate: float, peak: float) -> None:
    line = _COLUMNS.format(
        row["p"],
        row["method"],
        row["precision"],
        f"{row['processes']}x{row['threads']}",
        f"{row['rate']:,.1f} ({row['slowest']:,.1f}-{row['fastest']:,.1f})",
        f"{row['rate'] / plain_rate:.2f}",
        f"{row['peak_bytes'] / 1e9:.2f}",
        f"{row['start_up_seconds']:.0f}" if row["kernels"] else "",
        f"{row['flops'] / peak:.0%}",
        row["kernels"],
    )
    print(line, flush=True)
    for warning in row["warnings"]:
        print(f"warning: {warning}", flush=True)
