"""Errors as users see them: a message instead of a traceback."""


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the cure."""


def summary(error: BaseException) -> str:
    """Any other error, in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
