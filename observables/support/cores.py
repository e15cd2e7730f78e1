"""How many processes to run side by side."""

import joblib


def usable_cores() -> int:
    """Inside a job or a container, fewer than the machine has: by affinity, or by a quota."""
    return int(joblib.cpu_count())
