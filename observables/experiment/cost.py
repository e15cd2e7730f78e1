"""Estimates of a condition's arithmetic, memory and disk space, if no seed stops early."""

from observables.experiment.condition import Condition
from observables.experiment.entry import Entry, Keep

SEEDS_TO_FILL_A_CARD = 16
"""Fewer seeds than this take about as long on a GPU. A step has 8 blocks of work for each seed, and
a GPU has 108 to 132 multiprocessors."""


def flops_per_seed_step(condition: Condition) -> float:
    """Count the matmul FLOPs of one step of one seed, with that step's share of a log."""
    architecture = condition.model.architecture
    per_example = architecture.products_per_example(condition.dimensions)
    per_pass = architecture.products_per_pass(condition.dimensions)
    step = 3 * (condition.batch * per_example + per_pass)  # Backward is twice the forward pass.
    covariance = condition.split_sizes.probe * condition.spectrum_length**2
    log = condition.logged_examples * per_example + per_pass + covariance
    return 2 * (step + log / condition.training.log_every)


def flops(entry: Entry) -> float:
    condition = entry.condition
    first_stage = condition.stage_at(condition.first_step)
    of_first_stage = condition.start.steps * flops_per_seed_step(first_stage)
    of_training = condition.training.max_steps * flops_per_seed_step(condition)
    return (of_first_stage + of_training) * entry.seeds


def seed_steps(entry: Entry) -> int:
    return entry.seeds * (entry.condition.start.steps + entry.condition.training.max_steps)


def log_bytes(entry: Entry) -> int:
    condition = entry.condition
    per_log = 4 * condition.spectrum_length + 8 * len(condition.scalars)
    return entry.seeds * condition.training.logs * per_log


def _number_bytes(condition: Condition) -> int:
    return 8 if condition.training.precision == "fp64" else 4


def weight_bytes(entry: Entry) -> int:
    return _number_bytes(entry.condition) * entry.condition.parameters * entry.seeds


def checkpoint_bytes(entry: Entry) -> int:
    """Return the size of the weights together with the optimiser's state.

    A user's optimiser is taken to hold as much as Adam.
    """
    slots = len(entry.condition.training.optimiser_slots) or 2
    return (1 + slots) * weight_bytes(entry)


def snapshot_bytes(entry: Entry) -> int:
    """Return the size of the snapshots. An untrained network is not stored, but drawn again."""
    return weight_bytes(entry) * sum(step > entry.condition.first_step for step in entry.snapshots)


def finished_bytes(entry: Entry, keep: Keep) -> int:
    """Return the size of the condition's file once every seed has ended."""
    final = {"all": checkpoint_bytes(entry), "weights": weight_bytes(entry), "logs": 0}
    return log_bytes(entry) + snapshot_bytes(entry) + final[keep]


def activation_bytes(entry: Entry) -> int:
    """Estimate roughly the size of a step's activations, and of what a log gathers."""
    condition = entry.condition
    hidden = condition.model.architecture.activations_per_example(condition.dimensions)
    batch = condition.stage_at(condition.first_step).batch
    spectrum = condition.spectrum_length
    numbers = batch * (hidden + condition.inputs + 3 * condition.outputs) + 4 * condition.examples
    if condition.data.split == "per-seed":
        numbers += 8 * condition.examples  # Its order, and the places of its sets.
        if condition.data.probe == "held-out":
            numbers += condition.split_sizes.probe * spectrum
    covariances = 3 * 8 * spectrum**2  # Three copies, in float64.
    return entry.seeds * (_number_bytes(condition) * numbers + covariances)


def memory_bytes(entry: Entry) -> int:
    """Estimate roughly the memory of a CPU worker's arrays. A save holds the state three times."""
    return activation_bytes(entry) + 3 * finished_bytes(entry, "all")
