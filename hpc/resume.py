"""Continue whatever is neither finished nor alive, the way it was submitted or as overridden."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpc.run import run_flags
from observables.support import command
from observables.support.errors import UserError

if TYPE_CHECKING:
    from hpc.run.request import Request


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.resume", __doc__)
    result.add_argument(
        "sweeps", nargs="*", metavar="SWEEP", help="a sweep's name, or paper (default: every sweep)"
    )
    run_flags.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.run import profiles, submission
    from observables.store import manifest

    profiles.choose_slurm_bin(flags.root, flags.site)
    # One sweep's trouble does not hold up the others.
    ok = True
    together = defaultdict(list)  # A group's members are resumed as one.
    for sweep in manifest.select(flags.root, flags.sweeps):
        try:
            request = submission.request_to_resume(flags, sweep)
            together[sweep.group or sweep.name, bool(sweep.group)].append(request)
        except UserError as error:
            print(f"error: {sweep.name}: {error}", file=sys.stderr)
            ok = False
    for (name, _), requests in together.items():
        try:
            ok &= _resume(requests)
        except UserError as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            ok = False
    return 0 if ok else 1


def _resume(requests: Sequence["Request"]) -> bool:
    """Launch the rest of a sweep or a group. Returns whether all is done or in a task's hands."""
    from hpc.run import dispatch
    from hpc.sweeps import campaign_record
    from observables.store import upgrading

    for request in requests:
        upgrading.upgrade(request.root, request.sweep)
    if campaign_record.exists(requests[0].root, requests[0].sweep):
        from hpc.campaign import driver  # It loads the analysis.

        (request,) = requests
        return driver.resume(request)
    return dispatch.dispatch(*requests)


if __name__ == "__main__":
    command.run(main)
