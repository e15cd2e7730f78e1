"""Amounts of time and of disk space in words, without exponents."""

import numpy as np

LEAST_HOURS = 0.01


def rounded(number: float) -> str:
    """Write a number with three significant digits."""
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def duration(hours: float, device: str = "device", roughly: bool = False) -> str:
    """Write the time of a kind of device, as in "1.5 GPU-hours". `roughly` adds "about"."""
    if 0 < hours < LEAST_HOURS:
        return f"under {LEAST_HOURS} {device}-hours"
    words = f"{rounded(hours)} {device}-hours"
    return f"about {words}" if roughly else words


def size(count: float) -> str:
    """Write a number of bytes, as in "20 GB" or "0.35 MB"."""
    return f"{rounded(count / 1e9)} GB" if count >= 1e7 else f"{rounded(count / 1e6)} MB"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 condition" or "1,877 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
