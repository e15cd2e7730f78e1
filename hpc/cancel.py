"""Stop a sweep's jobs and its closing job. Running tasks save first; `hpc.resume` continues."""

import argparse

from observables.store import manifest
from observables.support import command


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.cancel", __doc__)
    result.add_argument(
        "sweeps", nargs="+", metavar="SWEEP", help="a submitted sweep's name, or paper"
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.jobs import stopping, survey
    from hpc.run import profiles

    profiles.choose_slurm_bin(flags.root)
    sweeps = manifest.select(flags.root, flags.sweeps)
    print(*stopping.stop(flags.root, *sweeps), sep="\n")
    for sweep in sweeps:
        statuses = survey.take(flags.root, sweep.name, sweep.wanted).statuses
        if shared := sum(status.is_alive for status in statuses):
            print(
                f"{sweep.name}: {shared} of its conditions go on, in another sweep's jobs or on "
                "another host."
            )
    return 0


if __name__ == "__main__":
    command.run(main)
