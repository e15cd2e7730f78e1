"""The advice in plain sentences, and as a sweep file."""

import re

from fss.advice.next_step import Advice
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.verdict.phrases import listed, listed_numbers
from observables.experiment import protocols
from observables.experiment.axes import Axes
from observables.experiment.protocols import settings_beyond
from observables.experiment.settings import MAX_STEPS
from observables.store import sweep_document, toml_text
from observables.support.amounts import duration


def sentences(advice: Advice, grid: Grid, sweep_file: str | None) -> list[str]:
    """Say what the advice is, what it costs, and how to follow it.

    `sweep_file` is the name of the file that holds the proposal, if one was written.
    """
    rates = " at the measured speeds" if advice.unit == "device-hours" else ""
    cost = f"{_amount(advice.cost, advice.unit, roughly=True)}{rates}"
    aim = "measure the threshold better" if advice.question == "threshold" else "help the audit"
    said = [
        f"To {aim}: {_step(advice, grid)}. {_reuse(advice, grid)} It costs {cost}, against "
        f"{_amount(advice.cost_so_far, advice.unit)} so far.{_expectation(advice)}"
    ]
    if grid.training and grid.training.entries and advice.unit != "samples":
        offer = f"To have such steps taken for you: {_campaign_command(advice, grid.training)}."
        if sweep_file:
            offer += f" The sweep file {sweep_file} holds this one step."
        said.append(offer)
    else:
        said.append(f"Its points are in {sweep_file or 'verdict.json'}.")
    return said


def _campaign_command(advice: Advice, record: TrainingRecord) -> str:
    command = f"python -m hpc.submit {record.sweep} --budget HOURS"
    for role, column, usual in zip(Axes._fields, record.axes, Axes(), strict=True):
        if column != usual:
            command += f" --{role}-column {column}"
    if advice.question == "transition":
        command += " --question transition"
    return command


def _reuse(advice: Advice, grid: Grid) -> str:
    """Say how many samples the step adds, and how many of those so far it must make again."""
    so_far = len(grid.rows)
    adds = f" and adds {advice.new_samples:,}" if advice.new_samples else ""
    if advice.reused_samples == so_far:
        samples = "seeds" if grid.training else "samples"
        return f"That reuses all {so_far:,} {samples}{adds}."
    which = f"{so_far - advice.reused_samples:,} of the" if advice.reused_samples else "all"
    again = f"That trains {which} {so_far:,} seeds again"
    if advice.unit == "samples":
        return f"{again}{adds}."
    if grid.training and grid.training.entries:
        why = "since their schedule depends on max_steps"
        if grid.training.cells_without_files:
            why = "whose files are lost"
        return f"{again}, {why}{',' if adds else ''}{adds}."
    return f"{again} (unless it runs in the root that holds their files){adds}."


def _expectation(advice: Advice) -> str:
    if advice.question != "threshold":
        return ""
    if advice.expected_margin is None:
        return " It is a search, so the interval that it leads to is not yet known."
    now = f", from ±{advice.margin:.2g} now" if advice.margin else ""
    return f" Expect the width's power to within ±{advice.expected_margin:.2g}{now}."


def sweep_file(advice: Advice, grid: Grid) -> str | None:
    """Return the advised proposal as the text of a sweep file, or None if it cannot be one.

    A grid that needs a user's own code gets none, because that code must lie beside the sweep file.
    Nor does a grid with two starts, because a file gives both of them the same cells and seeds.
    Nor does one with other axes, because a file lists its cells by p and fraction.
    """
    record = grid.training
    if advice.unit == "samples" or not record or record.settings is None:
        return None
    if not record.has_usual_axes:
        return None
    if record.other_start or any(entry.condition.own_files for entry in record.entries):
        return None
    name = re.sub(r"[^A-Za-z0-9._]+", "-", grid.title).strip("-._")[:55]
    steps = {row["size"]: row["max_steps"] for row in advice.steps}
    protocol = protocols.nearest(record.settings)
    settings = settings_beyond(record.settings, protocol) | {MAX_STEPS: max(steps.values())}
    by_size = {
        path: {f"{size:g}": record.settings_at(size)[path] for size in steps}
        for path in record.by_size
    }
    by_size[MAX_STEPS] = {f"{size:g}": max_steps for size, max_steps in steps.items()}
    settings |= {path: table for path, table in by_size.items() if len({*table.values()}) > 1}
    fractions: dict[str, list[float]] = {}
    seeds: dict[str, list[float]] = {}
    for cell in advice.cells:
        size = f"{cell['size']:g}"
        fractions.setdefault(size, []).append(cell["control"])
        seeds.setdefault(size, []).append(cell["samples"])
    keys = {
        "name": record.sweep if record.sweep.endswith("-next") else f"{name}-next",
        "protocol": protocol,
        "operations": [record.operation],
        "weight_decays": [record.weight_decay],
        "fractions": fractions,
        "seeds": seeds,
    }
    document = sweep_document.nested(keys | settings)
    return toml_text.dumps(document, [f"The next step: {_step(advice, grid)}."])


def _step(advice: Advice, grid: Grid) -> str:
    """List the proposal's changes in words."""
    words = {
        "longer training": _longer_training(advice, grid.labels.size),
        "finer grid": "a finer grid",
        "wider grid": "a wider grid",
    }
    return listed(words.get(change, change) for change in advice.changes)


def _longer_training(advice: Advice, size_label: str) -> str:
    """Say which sizes are to train for how long, unless all are to train alike."""
    sizes_by_steps: dict[float, list[float]] = {}
    for row in advice.steps:
        if 0 < row["steps_so_far"] < row["max_steps"]:
            sizes_by_steps.setdefault(row["max_steps"], []).append(row["size"])
    parts = []
    for steps, sizes in sizes_by_steps.items():
        if len(sizes) == len(advice.steps):
            return f"training for {steps:,} steps"
        parts.append(f"for {steps:,} steps at {size_label} = {listed_numbers(sizes)}")
    return f"training {', and '.join(parts)}"


def _amount(number: float, unit: str, roughly: bool = False) -> str:
    """Write a cost to two significant digits, with its unit."""
    rounded = float(f"{number:.2g}")
    if unit == "device-hours":
        return duration(rounded, roughly=roughly)
    amount = f"{rounded:,.0f} {unit}" if rounded >= 10 else f"{rounded:g} {unit}"
    return f"about {amount}" if roughly else amount
