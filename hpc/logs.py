"""Show the logs of a sweep's conditions, each from its latest launch."""

import argparse
from pathlib import Path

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
    from hpc.jobs import causes, claims
    from hpc.jobs.launch import Launch

    logs = {}
    for sweep in manifest.select(flags.root, flags.sweeps):
        if flags.report:
            for launch in Launch.of_sweep(flags.root, sweep.name):
                if launch.kind == "report" and fresh.exists(launch.job_log()):
                    logs[f"{sweep.name} report"] = launch.job_log()
            continue
        held = claims.latest(flags.root, [entry.condition.key for entry in sweep.wanted])
        for entry in sweep.wanted:
            c = entry.condition
            asked = (
                (c.operation, flags.operations),
                (c.p, flags.primes),
                (c.fraction, flags.fractions),
            )
            is_chosen = all(not chosen or value in chosen for value, chosen in asked)
            if is_chosen and (holder := held[c.key].holder()):
                launch = Launch.read(holder.launch_folder)
                paths = (launch.log_path(holder.task), launch.job_log(holder.task))
                if path := next(filter(Path.exists, paths), None):
                    logs[f"{sweep.name} {entry.label}"] = path
    if not logs:
        raise UserError("no such task has started yet; `python -m hpc.status` shows what has")
    for title, path in logs.items():
        print(f"== {title}: {path}", *causes.log_tail(path, max(1, flags.lines)), sep="\n")
    return 0


if __name__ == "__main__":
    command.run(main)
