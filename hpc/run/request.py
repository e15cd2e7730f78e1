"""A request: what one submit or resume asks for, for one sweep."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpc.jobs.meter import Meter
from hpc.jobs.resources import Resources
from hpc.run.saved_resources import SavedResources
from hpc.sweeps.joining import one_for_each_condition
from observables.experiment.entry import Entry


@dataclass(frozen=True)
class Request:
    """The entries that should be trained now, and the resources to train them with."""

    root: Path
    sweep: str
    entries: Sequence[Entry]
    """The whole sweep, or the part of it that the flags narrow it to."""
    resources: Resources
    earlier: SavedResources
    """The resources of the sweep's latest launches."""
    new_resources: bool = False
    """Whether the user has just named resources, so that waiting tasks should get them too."""
    retrain: bool = False
    """Whether to train conditions again whose files are gone, although their results are kept."""
    is_preset: bool | None = False
    """Whether the entries come from the preset of the sweep's name, if that is known."""
    rest: Sequence[Entry] = ()
    """Entries that the flags leave out, and whose settings therefore stay part of the sweep."""
    group: str = ""
    """The sweep's group, whose members share one `max_running` and one closing job."""
    start_meter: Callable[[], Meter] = Meter
    """Starts the meter of a local run. A campaign gives one that keeps to its budget."""

    @property
    def distinct_entries(self) -> list[Entry]:
        """Return one entry for each condition. Two variants may turn out to be the same one."""
        return one_for_each_condition(self.entries)
