"""What every command has in common: `--root`, its cores, and errors without a traceback."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from observables.errors import UserError


def parser(module: str, description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    result.add_argument(
        "--root",
        type=lambda text: Path(text).expanduser().resolve(),
        default="runs",
        metavar="DIR",
        help="the folder that holds all sweeps (default: runs)",
    )
    return result


def usable_cores() -> int:
    """Inside a job or a container, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run(main: Callable[[], int]) -> NoReturn:
    """Run a command's `main` and exit with its status."""
    try:
        sys.exit(main())
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
