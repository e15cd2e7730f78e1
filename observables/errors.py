"""The one error that reaches users as a message instead of a traceback."""


class UserError(ValueError):
    """Something the user can mend. The message names the cause and the cure."""
