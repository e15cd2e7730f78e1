"""Amounts of time and of disk space in words, without exponents."""

import numpy as np


def rounded(number: float) -> str:
    """Write a number with three significant digits."""
    return np.format_float_positional(number, 3, fractional=False, trim="-")


def unit_of(hours: float) -> tuple[str, int]:
    """Return the unit that suits this many hours, and how many of it make an hour."""
    return ("hours", 1) if hours >= 0.01 or not hours else ("seconds", 3_600)


def duration(hours: float, device: str = "device") -> str:
    """Write the time of a kind of device, as in "1.5 GPU-hours" or "12 core-seconds"."""
    unit, per_hour = unit_of(hours)
    return f"{rounded(hours * per_hour)} {device}-{unit}"


def size(count: float) -> str:
    """Write a number of bytes, as in "20 GB" or "0.35 MB"."""
    return f"{rounded(count / 1e9)} GB" if count >= 1e7 else f"{rounded(count / 1e6)} MB"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in "1 condition" or "1,877 seeds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
