"""`hpc.bench --check`: is this node fit to train, and what does a condition cost on it?"""

import dataclasses
import json
import platform
from pathlib import Path
from typing import Any

import torch

from hpc.run import speeds
from hpc.worker import probe, race
from model import device as devices
from model import driver
from model.backends import BACKENDS, TRITON, timing, triton
from model.backends.choice import Chooser
from observables.experiment import cost
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import Precision, TrainingSettings
from observables.store import atomic, layout
from observables.support.errors import UserError, summary

_PAPER_SEEDS = 50
_RACED = [backend.name for backend in race.CONTENDERS]


@dataclasses.dataclass(frozen=True)
class _Trial:
    """What came of checking and timing one backend."""

    backend: str
    fault: str = ""
    """Why it failed, or an empty string if it passed."""
    rates: dict[int, float] = dataclasses.field(default_factory=dict)
    """Seed-steps per second, by prime."""


def check(
    root: Path, wanted: str, precisions: list[Precision], primes: list[int], seeds: int | None
) -> bool:
    """Check and time the backends, and store their speeds. Returns whether the node is fit."""
    fit = _check_driver(wanted)
    machine = probe.machine(wanted)
    on_a_card = machine.device == "cuda"
    print(f"Device: {machine.name}", flush=True)
    seeds = seeds or (_PAPER_SEEDS if on_a_card else 2)
    primes = primes or ([53, 113, 397] if on_a_card else [113])
    rows = []
    for precision in precisions:
        condition = Condition("add", 113, 0.4, training=TrainingSettings(precision=precision))
        chooser = Chooser(condition, torch.device(machine.device), seeds=seeds)
        print(f"Backends, for the paper's model in {precision}:", flush=True)
        timed: list[_Trial] = []
        for name in probe.in_a_child(_names, chooser):
            may_be_chosen = not timed or (on_a_card and name in _RACED)
            trial = _try(chooser, name, primes if may_be_chosen else [], seeds)
            fit = fit and not trial.fault
            if trial.rates:
                timed.append(trial)
        if not timed:
            raise UserError("no backend passes, so this node cannot train")
        chosen = _what_tasks_choose(root, chooser, timed)
        rows += _describe_cost(condition, chosen, on_a_card)
    path = layout.node_check(root, machine.device, machine.name)
    atomic.replace(path, json.dumps({"device": machine.name, "results": rows}, indent=1))
    print(f"Saved to {path}, for --dry-run's estimates.")
    print("This node is fit to train." if fit else "This node can train, but mend the above first.")
    return fit


def _check_driver(wanted: str) -> bool:
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    print(f"Node: {platform.node()}, torch {torch.__version__} ({build})")
    if wanted == "cpu":
        return True
    cards = list(dict.fromkeys(driver.cards()))
    if not cards:
        print("Driver: nvidia-smi shows no GPU. To check a GPU node, run this there, under srun.")
    for card in cards:
        finding = driver.misfit(card) or f"{card.driver} fits this torch ({card.name})"
        print(f"Driver: {finding}")
    return not any(map(driver.misfit, cards))


def _names(chooser: Chooser) -> list[str]:
    return [backend.name for backend in chooser.candidates()]


def _try(chooser: Chooser, name: str, primes: list[int], seeds: int) -> _Trial:
    """Check and time one backend in a process of its own, which it may crash."""
    print(f"  {name}: ", end="", flush=True)
    try:
        trial = probe.in_a_child(_vet_and_time, chooser, name, primes, seeds)
    except ChildProcessError:
        trial = _Trial(name, "it crashed its process")
    print(f"fails: {trial.fault}" if trial.fault else "passes", flush=True)
    return trial


def _vet_and_time(chooser: Chooser, name: str, primes: list[int], seeds: int) -> _Trial:
    devices.prepare_process()
    backend = next(backend for backend in BACKENDS if backend.name == name)
    if obstacle := chooser.obstacle(backend):
        return _Trial(name, obstacle)
    if backend is TRITON and triton.is_interpreted():  # Its speed would say nothing.
        primes = []
    try:
        kernels = chooser.take(backend).kernels
        rates = {
            p: timing.rate(chooser.condition, kernels, chooser.device, p, seeds) for p in primes
        }
        return _Trial(name, rates=rates)
    except Exception as error:  # A broken compiler or card can raise nearly anything.
        return _Trial(name, summary(error))


def _what_tasks_choose(root: Path, chooser: Chooser, timed: list[_Trial]) -> _Trial:
    """Return the trial of the backend that tasks will use, and spare them the race for it."""
    p = min(timed[0].rates, key=lambda p: abs(p - timing.TYPICAL_PRIME))
    rates = {trial.backend: trial.rates[p] for trial in timed}
    if len(timed) > 1:
        probe.in_a_child(race.remember, root, chooser, rates)
    return next(trial for trial in timed if trial.backend == race.faster(rates))


def _describe_cost(condition: Condition, chosen: _Trial, on_a_card: bool) -> list[dict[str, Any]]:
    """Print what a condition costs, and return the speeds as rows like the benchmark's."""
    training = condition.training
    rows = []
    print(
        f"One condition of {_PAPER_SEEDS} seeds and {training.max_steps:,} steps, on the "
        f"{chosen.backend} kernels, scaled up from a short timing:"
    )
    for p, rate in chosen.rates.items():
        entry = Entry(dataclasses.replace(condition, p=p), _PAPER_SEEDS)
        flops = rate * cost.flops_per_seed_step(entry.condition)
        seconds = cost.flops(entry) / flops
        time = f"{seconds:,.0f} s" if on_a_card else f"{seconds / 3600:,.1f} hours on one core"
        print(f"  p = {p}: {time}")
        precision = speeds.precision_on("cuda" if on_a_card else "cpu", training.precision)
        row = {
            "method": "ours",
            "kernels": chosen.backend,
            "precision": precision,
            "p": p,
            "rate": rate,
            "flops": flops,
            "processes": 1,
        }
        rows.append(row)
    return rows
