"""What a condition costs in arithmetic, memory and disk, if no seed stops early."""

from observables.files.manifest import Entry
from observables.settings import Condition
from observables.trajectory import SCALARS, Keep


def flops_per_seed_step(condition: Condition) -> float:
    """Matmul arithmetic of one step of one seed, with its share of the logging."""
    model, training, p = condition.model, condition.training, condition.p
    d = model.width
    per_pair = 2 * model.layers * (d * d + 2 * d * model.feedforward) + d * p
    per_pair += (model.layers - 1) * 5 * d * d  # Two queries, two values and one key gap.
    table = 2 * p * 3 * d * d
    step = 3 * (training.batch_size * per_pair + table)  # Backward is twice the forward pass.
    log = p * p * per_pair + table + condition.split_sizes[1] * d * d
    return 2 * (step + log / training.log_every)


def flops(entry: Entry) -> float:
    return flops_per_seed_step(entry.condition) * entry.condition.training.max_steps * entry.seeds


def log_bytes(entry: Entry) -> int:
    condition = entry.condition
    return entry.seeds * condition.training.logs * (4 * condition.model.width + 8 * len(SCALARS))


def weight_bytes(entry: Entry) -> int:
    return 4 * entry.condition.parameters * entry.seeds


def checkpoint_bytes(entry: Entry) -> int:
    """The weights and Adam's two moments."""
    return 3 * weight_bytes(entry)


def snapshot_bytes(entry: Entry) -> int:
    """Step 0 is drawn again, not stored."""
    return weight_bytes(entry) * sum(step > 0 for step in entry.snapshots)


def finished_bytes(entry: Entry, keep: Keep) -> int:
    final = {"all": checkpoint_bytes(entry), "weights": weight_bytes(entry), "logs": 0}
    return log_bytes(entry) + snapshot_bytes(entry) + final[keep]


def activation_bytes(entry: Entry) -> int:
    """A rough estimate of a step's activations and of the per-pair scores of a log."""
    condition, model = entry.condition, entry.condition.model
    per_pair = 2 * model.layers * (3 * model.feedforward + 12 * model.width) + 3 * condition.p
    numbers = condition.training.batch_size * per_pair + 4 * condition.p**2
    if condition.data.split == "per-seed":  # Its order, and its probe's representations.
        numbers += 6 * condition.p**2 + condition.split_sizes[1] * model.width
    return 4 * entry.seeds * numbers


def memory_bytes(entry: Entry) -> int:
    """A rough estimate of a CPU worker's arrays: saving holds the state three times over."""
    return activation_bytes(entry) + 3 * finished_bytes(entry, "all")
