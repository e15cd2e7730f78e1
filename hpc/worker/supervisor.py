"""What training needs from the process that it runs in. `process.py` supplies it."""

from contextlib import AbstractContextManager
from typing import Protocol


class Supervisor(Protocol):
    """A worker's link to its parent, and to the signals that it has received.

    An attempt first calls `watch` around each backend that it checks, and then `warn` with what
    start-up found. While it trains, it calls `watch` around the steps up to each log, `should_stop`
    after each step, and `progress` after each log.
    """

    cores: int
    """How many CPU cores the worker may use."""
    failures: dict[str, str]
    """The trials of backends that have been given up, each with its reason."""
    passed: set[str]
    """Those of `failures` that had passed their self-check, and failed only with this condition."""
    is_second_try: bool
    """Whether this process tries again what brought down the last, in an empty compile cache."""

    def watch(self, trial: str) -> AbstractContextManager[None]:
        """Blame this trial of a backend if the block fails, or if the process dies in it.

        The attempt then starts again in a new process, unless the cause is the user's code or the
        memory. A trial's first block in a process is its self-check.
        """

    def should_stop(self, warning_seconds: float) -> bool:
        """Whether to save and stop. Slurm warns `warning_seconds` before the time limit."""

    def progress(self, share: float) -> None:
        """Report what share of the condition is done. The first call says that training began."""

    def warn(self, message: str) -> None:
        """Show a warning to the user of a local run."""
