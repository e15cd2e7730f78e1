"""The one error that reaches users as a message instead of a traceback."""

import sys
from collections.abc import Callable
from typing import NoReturn


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the cure."""


def run_command(main: Callable[[], int]) -> NoReturn:
    """Run a command's `main` and exit with its status."""
    try:
        sys.exit(main())
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
