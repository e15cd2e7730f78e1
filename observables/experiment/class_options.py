"""The further arguments of a user's class, which a sweep file gives under [model.options]."""

import json
from typing import Any

from observables.support.errors import UserError

OPTIONS = "model.options."
"""The start of an option's path, as in `model.options.depth`."""


class ClassOptions(dict[str, Any]):
    """A table of options that can be hashed, as every setting must be. It is never changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    @classmethod
    def checked(cls, values: dict[str, Any]) -> "ClassOptions":
        """Return the options, or raise `UserError` if one cannot be passed on and stored."""
        for name, value in values.items():
            if not name.isidentifier():
                raise UserError(f"options: {name!r} cannot be the name of a Python argument")
            try:
                json.dumps(value, allow_nan=False)
            except ValueError as error:
                raise UserError(f"options: {name} = {value} must be finite") from error
        return cls(values)
