"""Show the logs of a sweep's conditions, each from its latest launch."""

from observables.files import manifest
from observables.support import command
from observables.support.errors import UserError


def main() -> int:
    parser = command.parser("hpc.logs", __doc__)
    add = parser.add_argument
    add("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    add("--operations", nargs="+", metavar="OP")
    add("--primes", "--p", nargs="+", type=int, metavar="P")
    add("--fractions", nargs="+", type=float, metavar="F")
    add("--lines", type=int, default=20, metavar="N", help="from the end of each log (default: 20)")
    add("--report", action="store_true", help="show the closing job's log instead")
    flags = parser.parse_args()
    from hpc.jobs import claims, survey
    from hpc.jobs.launch import Launch

    logs = {}
    for sweep in manifest.select(flags.root, flags.sweeps):
        if flags.report:
            for launch in Launch.of_sweep(flags.root, sweep.name):
                if launch.kind == "report" and launch.log_path(0).exists():
                    logs[f"{sweep.name} report"] = launch.log_path(0)
            continue
        held = claims.latest(flags.root, [entry.condition.key for entry in sweep.entries])
        for entry in sweep.entries:
            c = entry.condition
            asked = (
                (c.operation, flags.operations),
                (c.p, flags.primes),
                (c.fraction, flags.fractions),
            )
            if all(not chosen or value in chosen for value, chosen in asked):
                holder = held[c.key].holder()
                if (
                    holder
                    and (path := Launch.read(holder.launch_folder).log_path(holder.task)).exists()
                ):
                    logs[f"{sweep.name} {entry.label}"] = path
    if not logs:
        raise UserError("no such task has started yet; `python -m hpc.status` shows what has")
    for title, path in logs.items():
        print(f"== {title}: {path}", *survey.log_tail(path, max(1, flags.lines)), sep="\n")
    return 0


if __name__ == "__main__":
    command.run(main)
