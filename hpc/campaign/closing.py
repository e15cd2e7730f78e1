"""The program of a campaign's closing job. It queues the next round, or else writes the report."""

import subprocess
import sys
from pathlib import Path

from hpc.campaign import driver
from hpc.jobs.launch import Launch
from hpc.run import dispatch, saved_resources
from hpc.run.request import Request
from observables.store import trust
from observables.support import command
from observables.support.errors import UserError


def main() -> int:
    launch = Launch.read(Path(sys.argv[1]))
    trust.grant(sys.argv[2:], lasting=False)
    root = launch.root
    sweep = launch.sweep
    try:
        request = Request(
            root, sweep, (), launch.tasks().resources, saved_resources.read(root, sweep)
        )
        dispatch.check_for_slurm(request.resources)
        if driver.advance(request):
            return 0
    except (UserError, OSError) as error:
        print(f"error: {error}\n`python -m hpc.resume` on a login node continues the campaign.")
    return subprocess.call([sys.executable, "-m", "fss.report", "--root", str(root)])


if __name__ == "__main__":
    command.run(main)
