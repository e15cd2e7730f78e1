"""A child process that talks over a pipe, records where it crashed, and never outlives its parent.

It is a new interpreter. A fork would inherit the locks of its parent's threads but not the threads,
and could wait on them for ever. torch, BLAS and users' code all start threads.
"""

import faulthandler
import fcntl
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR2)
"""Slurm sends these to every process of a job. They wait until a child calls `handle_stops`."""

exit_unrecorded = os._exit
"""The real `os._exit`. In a child, that name first records where it was called."""


class Child:
    """The parent's handle on a process that calls `serve(pipe)`, which must be importable."""

    def __init__(
        self,
        serve: Callable[[Connection], None],
        environment: Mapping[str, str] | None = None,
        leads_a_group: bool = False,
    ) -> None:
        """Start the process, with these additions to the environment.

        If it `leads_a_group`, Ctrl-C does not reach it, and all that it starts ends with it.
        """
        self._leads_a_group = leads_a_group
        self._stack = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self.pipe, theirs = Pipe()
        descriptors = (theirs.fileno(), self._stack.fileno())
        program = (
            f"import sys; sys.path[:] = {sys.path!r}; "  # Not the working folder, as -c would have.
            f"from {__name__} import begin; pipe = begin{descriptors}; "
            f"from {serve.__module__} import {serve.__name__}; {serve.__name__}(pipe)"
        )
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The child inherits it.
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", program],
                env={**os.environ, **(environment or {})},
                stdin=subprocess.PIPE,
                pass_fds=descriptors,
                process_group=0 if leads_a_group else None,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def last_stack(self) -> str:
        """Return where it was at a fatal signal or an `os._exit`, with the innermost call first."""
        self._stack.seek(0)
        return self._stack.read()

    def close(self) -> None:
        """Kill the process if it still runs, and wait for it."""
        if self._leads_a_group:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.communicate()
        self.pipe.close()
        self._stack.close()


def begin(pipe_descriptor: int, stack_descriptor: int) -> Connection:
    """Set up a child, before it imports anything slow, and return its end of the pipe."""
    _end_with_parent()
    _record_crashes(stack_descriptor)
    pipe = Connection(pipe_descriptor)
    # A process that outlived this one would hold the pipe open, and hide the death.
    os.set_inheritable(pipe_descriptor, False)
    os.register_at_fork(after_in_child=pipe.close)
    return pipe


def handle_stops(handler: Callable[[int, Any], None]) -> None:
    """Have a child call `handler` on each of the `STOP_SIGNALS`, even one that came earlier."""
    for number in STOP_SIGNALS:
        signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _end_with_parent() -> None:
    """Have the kernel send SIGIO, which is fatal, when the parent's end of standard input closes.

    A thread that waited for that could not run while a library holds the interpreter's lock.
    """
    pid = os.getpid()
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, -pid if os.getpgrp() == pid else pid)
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    has_closed, _, _ = select.select([sys.stdin], [], [], 0)  # The parent writes nothing.
    if has_closed:
        exit_unrecorded(1)


def _record_crashes(descriptor: int) -> None:
    pid = os.getpid()

    def exit_recorded(status: int) -> NoReturn:
        if os.getpid() == pid:  # Every fork that a user's code makes ends in this way.
            faulthandler.dump_traceback(descriptor, all_threads=False)
        exit_unrecorded(status)

    faulthandler.enable(descriptor, all_threads=False)
    os._exit = exit_recorded
