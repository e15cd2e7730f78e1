"""What a condition costs in arithmetic, memory and disk, if no seed stops early."""

from observables.condition import Condition
from observables.files.manifest import Entry
from observables.trajectory import Keep, scalars_of

SEEDS_TO_FILL_A_CARD = 16
"""A step has 8 blocks of work for each seed, and a card has 108 to 132 multiprocessors. Fewer seeds
take about as long as this many."""


def flops_per_seed_step(condition: Condition) -> float:
    """Matmul arithmetic of one step of one seed, with its share of the logging."""
    model, training, d = condition.model, condition.training, condition.features
    per_pair, table = d * condition.classes, 0
    if model.is_transformer:
        per_pair += 2 * model.layers * (d * d + 2 * d * model.feedforward)
        per_pair += (model.layers - 1) * 5 * d * d  # Two queries, two values and one key gap.
        table = 2 * condition.tokens * 3 * d * d
    elif model.own_class:  # A guess: each weight is used once.
        per_pair = condition.parameters
    step = 3 * (condition.batch * per_pair + table)  # Backward is twice the forward pass.
    log = condition.examples * per_pair + table + condition.split_sizes[1] * d * d
    return 2 * (step + log / training.log_every)


def flops(entry: Entry) -> float:
    return flops_per_seed_step(entry.condition) * entry.condition.training.max_steps * entry.seeds


def log_bytes(entry: Entry) -> int:
    condition = entry.condition
    return (
        entry.seeds
        * condition.training.logs
        * (4 * condition.features + 8 * len(scalars_of(condition)))
    )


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
    hidden = 6 * condition.features
    if model.is_transformer:
        hidden = 2 * model.layers * (3 * model.feedforward + 12 * model.width)
    numbers = condition.batch * (hidden + 3 * condition.classes) + 4 * condition.examples
    if condition.data.split == "per-seed":  # Its order, and its probe's representations.
        numbers += 6 * condition.examples + condition.split_sizes[1] * condition.features
    return 4 * entry.seeds * numbers


def memory_bytes(entry: Entry) -> int:
    """A rough estimate of a CPU worker's arrays: saving holds the state three times over."""
    return activation_bytes(entry) + 3 * finished_bytes(entry, "all")
