"""What every command has in common: `--root`, and errors without a traceback.

A command's module defines `parser()`, which returns its `ArgumentParser` and imports nothing heavy,
and `main()`. The manual's reference is generated from the first.
"""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from observables.support.errors import UserError

DEFAULT_ROOT = "runs"


def parser(module: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for the command `python -m module`, which already has `--root`."""
    result = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    result.add_argument(
        "--root",
        type=lambda text: Path(text).expanduser().resolve(),
        default=DEFAULT_ROOT,
        metavar="DIR",
        help=f"the folder that holds all sweeps (default: {DEFAULT_ROOT})",
    )
    return result


def run(main: Callable[[], int]) -> NoReturn:
    """Run a command's `main` and exit with its status."""
    try:
        status = main()
        sys.stdout.flush()
        sys.exit(status)
    except BrokenPipeError:  # Whoever reads the output has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
