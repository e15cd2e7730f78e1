"""Show the logs of a sweep's conditions, each from its latest launch."""

import argparse
from pathlib import Path

from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store import fresh, manifest
from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.logs", __doc__)
    add = result.add_argument
    add(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name, or paper (default: every sweep)"
    )
    add("--operations", nargs="+", metavar="OP", help="show only these operations")
    add(
        "--primes", "--p", "--sizes", nargs="+", type=int, metavar="P", help="show only these sizes"
    )
    add(
        "--fractions", nargs="+", type=float, metavar="F", help="show only these training fractions"
    )
    add(
        "--lines",
        type=int,
        default=20,
        metavar="N",
        help="how many lines to show from the end of each log (default: 20)",
    )
    add("--report", action="store_true", help="show the closing job's log instead")
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.jobs import causes

    logs: dict[str, Path] = {}
    for sweep in manifest.select(flags.root, flags.sweeps):
        if flags.report:
            logs |= _closing_log(flags.root, sweep.name)
        else:
            entries = [entry for entry in sweep.wanted if _is_chosen(entry.condition, flags)]
            logs |= _task_logs(flags.root, sweep.name, entries)
    if not logs:
        raise UserError("no such task has started yet; `python -m hpc.status` shows what has")
    for title, path in logs.items():
        print(f"== {title}: {path}", *causes.log_tail(path, max(1, flags.lines)), sep="\n")
    return 0


def _is_chosen(condition: Condition, flags: argparse.Namespace) -> bool:
    filters = (
        (condition.operation, flags.operations),
        (condition.p, flags.primes),
        (condition.fraction, flags.fractions),
    )
    return all(not chosen or value in chosen for value, chosen in filters)


def _closing_log(root: Path, sweep: str) -> dict[str, Path]:
    """Return the log of the latest closing job that has one, by its title."""
    from hpc.jobs.launch import find_launches

    for launch in reversed(find_launches(root, sweep)):
        if launch.kind == "report" and fresh.exists(launch.job_log()):
            return {f"{sweep} report": launch.job_log()}
    return {}


def _task_logs(root: Path, sweep: str, entries: list[Entry]) -> dict[str, Path]:
    """Return each entry's log by its title. Until a task has a log, its job's stands in."""
    from hpc.jobs import claims
    from hpc.jobs.launch import Launch

    held = claims.latest(root, [entry.condition.key for entry in entries])
    logs = {}
    for entry in entries:
        holder = held[entry.condition.key].holder()
        if holder is None:
            continue
        launch = Launch.read(holder.launch_folder)
        for path in (launch.log_path(holder.task), launch.job_log(holder.task)):
            if path.exists():
                logs[f"{sweep} {entry.label}"] = path
                break
    return logs


if __name__ == "__main__":
    command.run(main)
