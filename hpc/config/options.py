"""How to train. None of this is part of a condition's identity."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    checkpoint_seconds: float = 60
    compile: bool = True
    requeue: bool = False
    warning_seconds: int = 0
