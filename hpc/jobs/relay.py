"""The link from a job's Python, inside a wrapper or container, to the shell above it.

The two share a folder in the launch's. `hpc/run/above_wrapper.sh` is the other end.

environment       the job's variables, which a container may have cleared
SIGTERM, SIGUSR2  exist once the shell has received that signal
ID.request        a Slurm command for the shell to run, since a container may have none
ID.out, ID.err    what the command printed; ID.status exists once it has ended
"""

import os
import secrets
import signal
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from observables.store import atomic

VARIABLE = "GROKFSS_RELAY"
"""The environment variable that names the folder. It is set only inside a wrapper."""


def is_in_use() -> bool:
    return VARIABLE in os.environ


def has_received(number: signal.Signals) -> bool:
    return is_in_use() and Path(os.environ[VARIABLE], number.name).exists()


def run(
    command: list[str], environment: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[bytes]:
    """Have the shell run a command, as `subprocess.run` would.

    The command gets the shell's own variables, less those that `environment` leaves out of ours.
    """
    stem = Path(os.environ[VARIABLE], secrets.token_hex(8))
    dropped = (os.environ.keys() - environment.keys()) | {"TMPDIR"}
    words = [*(f"--unset={name}" for name in sorted(dropped)), *command]
    atomic.replace(stem.with_suffix(".request"), "".join(f"{word}\0" for word in words))
    deadline = time.monotonic() + timeout
    status = stem.with_suffix(".status")
    while not status.exists():
        if time.monotonic() > deadline:
            raise subprocess.TimeoutExpired(command, timeout)
        time.sleep(0.05)
    output = stem.with_suffix(".out").read_bytes()
    errors = stem.with_suffix(".err").read_bytes()
    return subprocess.CompletedProcess(command, int(status.read_text()), output, errors)
