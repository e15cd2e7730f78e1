"""Training on this machine: a worker process per core or GPU, under one progress display."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.markup import escape

from hpc.jobs.launch import Attempt, Launch
from hpc.jobs.meter import Meter
from hpc.jobs.resources import Resources
from hpc.jobs.survey import Status
from hpc.worker import pool
from hpc.worker.pool import Listener
from observables.experiment import cost
from observables.support.cores import usable_cores

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


def run(
    root: Path,
    sweep: str,
    statuses: list[Status],
    resources: Resources,
    on_launch: Callable[[], None],
    start_meter: Callable[[], Meter] = Meter,
) -> bool:
    """Train these conditions, and return whether none failed.

    `on_launch` is called once some condition has been claimed. Raises `KeyboardInterrupt` if the
    run is told to stop, after the workers have saved.
    """
    # Longest first, so that no core is left with a long condition at the end.
    statuses = sorted(statuses, key=lambda status: -_flops_left(status))
    entries = [status.entry for status in statuses]
    slots = pool.slots(resources.options.device, entries, usable_cores())
    launch = Launch.new(root, sweep, "local")
    with launch.owned(entries, resources):
        won = {}
        for task, status in enumerate(statuses):
            if status.claim.pass_to(launch, task):
                won[task] = status
        if len(won) < len(statuses):
            print(f"{len(statuses) - len(won)} conditions were just taken by another submit.")
        if won:
            on_launch()
        with Display(sweep, won) as display, _noted_signals() as signals:
            workers = pool.Pool(launch, list(won), display, start_meter())

            def pass_on_signals() -> None:
                # Start-up has nothing to save, and a second Ctrl-C means now.
                if signals:
                    number = signal.SIGTERM if len(signals) == 1 else signal.SIGKILL
                    workers.signal(if_training=number, if_starting=signal.SIGKILL)

            workers.run(slots, pass_on_signals)
            if signals or (workers.is_stopping and not workers.usage.has_run_out):
                display.say("Stopped. Continue with `python -m hpc.resume`.")
                raise KeyboardInterrupt
    return all(attempt.state != "failed" for attempt in workers.outcomes.values())


def _flops_left(status: Status) -> float:
    return cost.flops(status.entry) * status.share_left


@contextmanager
def _noted_signals() -> Iterator[list[int]]:
    """Yield a list that collects the stop signals, in place of their usual handlers."""
    noted: list[int] = []
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number, handler in handlers.items():
        if number != signal.SIGHUP or handler != signal.SIG_IGN:  # Respect nohup.
            signal.signal(number, lambda number, _: noted.append(number))
    try:
        yield noted
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class Display(bars.Progress, Listener):
    """Shows a bar for the sweep, weighted by arithmetic, and one for each condition in training."""

    def __init__(self, sweep: str, statuses: dict[int, Status]) -> None:
        columns = (*bars.Progress.get_default_columns(), bars.TextColumn("left"))
        console = Console(highlight=False, soft_wrap=not sys.stdout.isatty())
        super().__init__(*columns, console=console, speed_estimate_period=600)
        self._statuses = statuses
        self._ended = 0
        self._shares = {task: status.progress.share for task, status in statuses.items()}
        left = sum(map(_flops_left, statuses.values()))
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
        gain = cost.flops(self._statuses[task].entry) * (share - self._shares[task])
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
        self.say(f"{self._ended}/{len(self._statuses)} {self._label(task)} {attempt.state}{reason}")

    def _label(self, task: int) -> str:
        return self._statuses[task].entry.label
