"""Stop a sweep's jobs and its closing job. Running tasks save first; `hpc.resume` continues."""

from observables.files import manifest
from observables.support import command


def main() -> int:
    parser = command.parser("hpc.cancel", __doc__)
    parser.add_argument("sweeps", nargs="+", metavar="SWEEP")
    flags = parser.parse_args()
    from hpc.jobs import stopping, survey

    for sweep in manifest.select(flags.root, flags.sweeps):
        count = stopping.stop(flags.root, sweep)
        print(f"{sweep.name}: stopped {count} jobs. Checkpoints are kept; `hpc.resume` continues.")
        if shared := sum(s.is_alive for s in survey.take(flags.root, sweep.entries).standings):
            print(f"{shared} of its conditions go on, in another sweep's jobs or on another host.")
    return 0


if __name__ == "__main__":
    command.run(main)
