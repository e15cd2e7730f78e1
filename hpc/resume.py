"""Continue whatever is neither finished nor alive, the way it was submitted or as overridden."""

import argparse
import sys
from collections import defaultdict

from hpc.config import run_flags
from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.resume", __doc__)
    result.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name, or paper (default: every sweep)"
    )
    run_flags.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.config import slurm_bin
    from hpc.run import submission
    from observables.store import manifest

    slurm_bin.choose(flags.root, flags.site)
    # One sweep's trouble does not hold up the others.
    ok, together = True, defaultdict(list)
    for sweep in manifest.select(flags.root, flags.sweeps):
        try:
            request = submission.of_resume(flags, sweep)
            together[sweep.group or sweep.name, bool(sweep.group)].append(request)
        except UserError as error:
            print(f"error: {sweep.name}: {error}", file=sys.stderr)
            ok = False
    for (name, _), requests in together.items():
        try:
            ok &= submission.resume(requests)
        except UserError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            ok = False
    return 0 if ok else 1


if __name__ == "__main__":
    command.run(main)
