"""The limits on a sweep, so that a slip of the keyboard is refused and not trained."""

from observables.experiment import cost
from observables.experiment.entry import MAX_SEEDS as MAX_SEEDS
from observables.experiment.entry import Entry
from observables.experiment.settings import MAX_PRIME
from observables.support.errors import UserError

MAX_CONDITIONS = 10_000
MAX_FILE_GB = 4
MAX_SNAPSHOT_GB = 2  # Every save writes them again, and must fit between TERM and KILL.
MAX_SNAPSHOTS = 200
MAX_MEMORY_GB = 64


def check_seeds(seeds: int) -> None:
    if not 1 <= seeds <= MAX_SEEDS:
        raise UserError(f"seeds = {seeds} is outside its limits, 1 to {MAX_SEEDS}")


def check_own_size(size: int) -> None:
    """Raise `UserError` if a user's learning task must not be run at this size."""
    if not 1 <= size <= MAX_PRIME:
        raise UserError(f"the size {size} is outside the limits, 1 to {MAX_PRIME}; change sizes")


def check_count(count: int) -> None:
    if count > MAX_CONDITIONS:
        raise UserError(f"{count:,} conditions are over the limit of {MAX_CONDITIONS:,}; split it")


def check_size(entry: Entry) -> None:
    """Raise `UserError` if the entry's file, snapshots or activations would be too large."""
    is_wide = entry.condition.spectrum_length > 1_024
    or_spectrum = ", or set spectrum = false under [observables]" if is_wide else ""
    file_gb = (cost.log_bytes(entry) + cost.checkpoint_bytes(entry)) / 1e9
    if file_gb > MAX_FILE_GB:
        raise UserError(
            f"{entry.label} would need a file of {file_gb:.1f} GB, over the limit of "
            f"{MAX_FILE_GB} GB; lower seeds, max_steps or the model's size, or raise log_every"
            f"{or_spectrum}"
        )
    snapshot_gb = cost.snapshot_bytes(entry) / 1e9
    if snapshot_gb > MAX_SNAPSHOT_GB:
        raise UserError(
            f"the snapshots of {entry.label} would take {snapshot_gb:.1f} GB, over the limit of "
            f"{MAX_SNAPSHOT_GB} GB; ask for fewer snapshots or seeds"
        )
    memory_gb = cost.activation_bytes(entry) / 1e9
    if memory_gb > MAX_MEMORY_GB:
        raise UserError(
            f"{entry.label} would need about {memory_gb:.0f} GB of memory, over the limit of "
            f"{MAX_MEMORY_GB} GB; lower seeds, batch_size, the prime or the model's size"
            f"{or_spectrum}"
        )
