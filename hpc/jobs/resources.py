"""The resources of a launch: where it trains, and with which options.

They are no part of a condition's key.
"""

from dataclasses import dataclass
from typing import Any

from hpc.jobs.site import Site
from hpc.sweeps import toml_file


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


@dataclass(frozen=True)
class Resources:
    """A place to train, with the options for its workers."""

    site: Site | None
    """The Slurm site profile, or None to train on this machine."""
    options: Options

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Resources":
        site = toml_file.validate(Site, values["site"]) if values.get("site") else None
        return cls(site, Options(**values["options"]))
