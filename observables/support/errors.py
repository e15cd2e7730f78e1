"""Errors as users see them: a message instead of a traceback."""


class UserError(ValueError):
    """A mistake that the user can mend, such as a bad setting or a missing sweep.

    Its message names the cause and the cure, and commands print it without a traceback.
    """


def summary(error: BaseException) -> str:
    """Describe an unexpected error in one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
