"""Counting the usable cores, and spreading calls over them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import joblib

T = TypeVar("T")


def usable_cores() -> int:
    """Count the cores that this process may use, which a job's affinity or a quota can limit."""
    return int(joblib.cpu_count())


def map_over(
    function: Callable[..., T], arguments: Iterable[tuple[Any, ...]], most: int | None = None
) -> list[T]:
    """Call `function` on each tuple, on up to `most` cores."""
    # This backend's workers end with their parent, and import nothing again.
    count = min(usable_cores(), most or usable_cores())
    pool = joblib.Parallel(count, "multiprocessing", max_nbytes=None)
    return list(pool(joblib.delayed(function)(*call) for call in arguments))
