"""Show the state of every condition. Changes nothing."""

import argparse
import json
import sys

from observables.store import manifest
from observables.support import command


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.status", __doc__)
    result.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name, or paper (default: every sweep)"
    )
    result.add_argument("--json", action="store_true", help="print the conditions as a JSON list")
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.campaign.overview import describe_campaign
    from hpc.jobs import overview, survey
    from hpc.run import profiles
    from observables.experiment.axes import Axes
    from observables.store import fresh

    profiles.choose_slurm_bin(flags.root)
    rows = []
    for sweep in manifest.select(flags.root, flags.sweeps):
        with fresh.without_waiting():
            surveyed = survey.take(flags.root, sweep.name, sweep.wanted)
        if error := surveyed.liveness.error:
            print(f"warning: {error}; its tasks count as alive", file=sys.stderr)
        if flags.json:
            rows += [overview.record(sweep.name, status) for status in surveyed.statuses]
        else:
            lines = describe_campaign(flags.root, sweep.name, surveyed)
            text = overview.describe(
                sweep.name, surveyed, Axes(*sweep.axes), advises_resume=not lines
            )
            print(text, *lines, sep="\n", end="\n\n")
    if flags.json:
        print(json.dumps(rows, indent=1))
    return 0


if __name__ == "__main__":
    command.run(main)
