"""Recognising a lack of memory, which each library reports in its own way."""

import errno
import re

_WORDS = re.compile(
    r"out of memory|not enough memory|(can't|cannot|unable to) allocate memory|bad_alloc"
    r"|memory allocation (still )?failed|_ALLOC_FAILED|failed to map segment",
    re.IGNORECASE,
)


def has_run_out(error: BaseException | None) -> bool:
    """Tell whether this error, or the one that it was raised from, is a lack of memory."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # Later lines may quote source code, or the output of a compiler.
    first_line = str(error).strip().partition("\n")[0]
    return is_lacking_in(first_line) or has_run_out(error.__cause__)


def is_lacking_in(text: str) -> bool:
    """Tell whether this text is a library's complaint that it could get no memory."""
    return bool(_WORDS.search(text))
