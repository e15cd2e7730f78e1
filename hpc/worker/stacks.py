"""Recording where a worker, or a helper that it forked, was when it died.

Each process has a file of its own in one folder, because helpers often crash at the same moment.
"""

import faulthandler
import os
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

exit_unrecorded = os._exit


def record_in(folder: Path) -> None:
    """Have this process and its forks write their stacks on a fatal signal or an `os._exit`."""
    worker, descriptor = os.getpid(), -1

    def open_own_file() -> None:
        nonlocal descriptor
        with suppress(OSError):
            descriptor = os.open(folder / str(os.getpid()), os.O_WRONLY | os.O_CREAT, 0o600)
            faulthandler.enable(descriptor, all_threads=False)

    def exit_recorded(status: int) -> NoReturn:
        # This is how every fork ends, so only a failure counts there.
        if descriptor >= 0 and (status or os.getpid() == worker):
            faulthandler.dump_traceback(descriptor, all_threads=False)
        exit_unrecorded(status)

    open_own_file()
    os.register_at_fork(after_in_child=open_own_file)
    os._exit = exit_recorded


def read(folder: Path) -> str:
    """Return the stacks that were recorded in this folder, each with its innermost call first."""
    with suppress(OSError):
        return "".join(path.read_text(errors="replace") for path in sorted(folder.iterdir()))
    return ""
