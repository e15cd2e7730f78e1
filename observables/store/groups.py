"""The names of the paper's sweeps, which one name stands for as a group.

The group `paper` has the presets' own names. A variant of it has its name before each of them.
"""

PAPER = "paper"
PRESETS = ("coarse", "near-critical", "phase-map")


def members(group: str) -> list[str]:
    """Return the names of a group's sweeps, in the order of `PRESETS`."""
    return [preset if group.lower() == PAPER else f"{group}-{preset}" for preset in PRESETS]


def is_member(sweep: str) -> bool:
    """Tell whether a sweep has the name of a member of some group."""
    return any(sweep == preset or sweep.endswith(f"-{preset}") for preset in PRESETS)
