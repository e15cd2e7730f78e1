"""What a launch's workers need of a meter, which counts a campaign's hours and can stop them.

`hpc/campaign/spending.py` explains the counting.
"""

from contextlib import suppress
from pathlib import Path

VARIABLE = "GROKFSS_METER"
"""The environment variable by which `meter.sh` tells its job how the names of their files begin."""


class Meter:
    """The meter of a plain sweep, which has no budget. A campaign's meters build on it.

    A run calls `count` several times a second, and `close` at its end.
    """

    stop_reason = ""
    """Why the run must stop, once it must."""

    @property
    def has_run_out(self) -> bool:
        return bool(self.stop_reason)

    @property
    def is_overdue(self) -> bool:
        """Whether the time for saving has passed since the run was told to stop."""
        return False

    def count(self, devices: int) -> None:
        """Add the time since the last call, for this many devices."""

    def close(self) -> None:
        """Record the run's final hours."""


class ScriptMeter(Meter):
    """A Slurm job's link to `meter.sh`, which does the counting, and ends an overdue job itself.

    The two talk through files whose names begin with `stem`. Both run on one host, so neither has a
    stale view of them.
    """

    def __init__(self, stem: str) -> None:
        self._stop_file = Path(f"{stem}stop")
        with suppress(OSError):
            Path(f"{stem}listening").touch()
        self.count(0)

    def count(self, devices: int) -> None:
        with suppress(OSError):
            said = self._stop_file.read_text().strip()
            # On a full disk, the file may be made and yet stay empty.
            self.stop_reason = said or "the campaign's meter stopped it; see its log"
