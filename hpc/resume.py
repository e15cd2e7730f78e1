"""Continue whatever is neither finished nor alive, the way it was submitted or as overridden."""

import argparse
import sys

from hpc.config import run_flags
from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.resume", __doc__)
    result.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name (default: every sweep)"
    )
    run_flags.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.run import submission
    from observables.files import manifest

    ok = True
    for sweep in manifest.select(flags.root, flags.sweeps):
        try:
            ok &= submission.resume(flags, sweep)
        except UserError as error:  # One sweep's trouble does not hold up the others.
            print(f"error: {sweep.name}: {error}", file=sys.stderr)
            ok = False
    return 0 if ok else 1


if __name__ == "__main__":
    command.run(main)
