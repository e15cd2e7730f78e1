"""What a merge has brought in, and what it has had to leave."""

from dataclasses import dataclass, field


@dataclass
class Tally:
    """The counts and the problems that the command prints at its end."""

    files: int = 0
    summaries: set[str] = field(default_factory=set)
    """The keys of the conditions whose kept results were brought in."""
    sweeps: list[str] = field(default_factory=list)
    has_code: bool = False
    problems: dict[str, str] = field(default_factory=dict)
    """One message for each condition, sweep or file that was left out, by its name."""

    def conflict(self, name: str, reason: str) -> None:
        self.problems.setdefault(name, f"conflict: {name}: {reason}")

    def error(self, name: str, reason: object) -> None:
        self.problems.setdefault(name, f"error: {name} was left out: {reason}")
