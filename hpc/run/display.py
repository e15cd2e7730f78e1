"""The progress display of a local run."""

import sys

from rich import progress as bars
from rich.console import Console
from rich.markup import escape

from hpc.jobs.launch import Attempt
from hpc.jobs.survey import Status
from hpc.worker.pool import Listener
from observables.experiment import cost


class Display(bars.Progress, Listener):
    """Shows a bar for the sweep, weighted by arithmetic, and one for each condition in training."""

    def __init__(self, sweep: str, statuses: dict[int, Status]) -> None:
        columns = (*bars.Progress.get_default_columns(), bars.TextColumn("left"))
        console = Console(highlight=False, soft_wrap=not sys.stdout.isatty())
        super().__init__(*columns, console=console, speed_estimate_period=600)
        self._standings, self._ended = statuses, 0
        self._shares = {task: status.progress.share for task, status in statuses.items()}
        left = sum(cost.flops(s.entry) * (1 - s.progress.share) for s in statuses.values())
        self._total = self.add_task(sweep, total=left)
        self._bars: dict[int, bars.TaskID] = {}
        self._said: set[str] = set()

    def say(self, message: str) -> None:
        """Print a message above the bars, unless it has been printed before."""
        if message not in self._said:
            self._said.add(message)
            self.console.print(escape(message))

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def begin(self, task: int) -> None:
        self._bars[task] = self.add_task(f"  {self._label(task)} (starting)", total=None)

    def reach(self, task: int, share: float) -> None:
        gain = cost.flops(self._standings[task].entry) * (share - self._shares[task])
        self._shares[task] = share
        self.update(self._total, advance=gain)
        self.update(
            self._bars[task], description=f"  {self._label(task)}", total=1, completed=share
        )

    def end(self, task: int, attempt: Attempt) -> None:
        self.remove_task(self._bars.pop(task))
        if attempt.state == "running":  # It was stopped before it had anything to save.
            return
        self._ended += 1
        reason = f": {attempt.reason}" if attempt.reason else ""
        self.say(
            f"{self._ended}/{len(self._standings)} {self._label(task)} {attempt.state}{reason}"
        )

    def _label(self, task: int) -> str:
        return self._standings[task].entry.label
