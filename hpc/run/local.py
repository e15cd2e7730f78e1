"""Training on this machine: a worker process per core or GPU, under one progress display."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hpc.config.resources import Resources
from hpc.jobs.launch import Launch
from hpc.jobs.survey import Status
from hpc.run.display import Display
from hpc.worker import pool
from observables.experiment import cost
from observables.support.cores import usable_cores

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)


def run(
    root: Path,
    sweep: str,
    statuses: list[Status],
    resources: Resources,
    on_launch: Callable[[], None],
) -> bool:
    """Train these conditions, and return whether none failed.

    `on_launch` is called once some condition has been claimed. Raises `KeyboardInterrupt` if the
    run is told to stop, after the workers have saved.
    """
    # Longest first, so that no core is left with a long condition at the end.
    statuses = sorted(statuses, key=lambda s: -cost.flops(s.entry) * (1 - s.progress.share))
    entries = [status.entry for status in statuses]
    slots = pool.slots(resources.options.device, entries, usable_cores())
    launch = Launch.new(root, sweep, "local")
    with launch.owned(entries, resources):
        won = {i: s for i, s in enumerate(statuses) if s.claim.pass_to(launch, i)}
        if len(won) < len(statuses):
            print(f"{len(statuses) - len(won)} conditions were just taken by another submit.")
        if won:
            on_launch()
        with Display(sweep, won) as display, _noted_signals() as signals:
            workers = pool.Pool(launch, list(won), display)

            def pass_on_signals() -> None:
                # Start-up has nothing to save, and a second Ctrl-C means now.
                if signals:
                    gently = signal.SIGTERM if len(signals) == 1 else signal.SIGKILL
                    workers.signal(if_training=gently, if_starting=signal.SIGKILL)

            workers.run(slots, pass_on_signals)
            if signals or (workers.is_stopping and not workers.usage.has_run_out):
                display.say("Stopped. Continue with `python -m hpc.resume`.")
                raise KeyboardInterrupt
    return all(attempt.state != "failed" for attempt in workers.outcomes.values())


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
