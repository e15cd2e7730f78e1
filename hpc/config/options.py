"""The options of a worker. They say how to train, and are no part of a condition's key."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """What a worker is told besides its condition."""

    device: str = "auto"
    checkpoint_seconds: float = 60
    """The time between two saves."""
    compile: bool = True
    requeue: bool = False
    """Whether a Slurm task may requeue itself when it is told to stop."""
    warning_seconds: int = 0
    """How long before its time limit Slurm warns a task."""
