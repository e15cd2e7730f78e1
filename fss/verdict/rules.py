"""The thresholds of both rule sets. docs/verdict.md gives the reason for each."""

from dataclasses import dataclass

from observables.settings import Section, assumed
from observables.support.errors import UserError


@dataclass(frozen=True)
class Rules(Section):
    # The paper's chain.
    branch_steps: float = assumed(2.0, 0.01, 1e6)
    delta_aic: float = assumed(4.0, 0, 1e6)
    strong_delta_aic: float = assumed(10.0, 0, 1e6)
    near_zero: float = assumed(0.1, 0, 1)
    gap_balance: float = assumed(0.25, 0.01, 0.5)
    trim: float = assumed(0.02, 0, 0.2)
    # The audit.
    alpha: float = assumed(0.05, 1e-6, 0.5)
    negligible_growth: float = assumed(0.2, 0, 10)
    negligible_sharpening: float = assumed(0.05, 0, 10)
    peak_region: float = assumed(0.25, 0.01, 1)
    # Both.
    resamples: int = assumed(500, 50, 5_000)
    # The experiment's validity, the threshold, and the audit again. New rules go last.
    negligible_contrast: float = assumed(0.5, 0, 10)
    limit_reach: float = assumed(0.25, 0.01, 0.9)
    negligible_shift: float = assumed(0.02, 0, 1)
    peak_drift: float = assumed(1.2, 1, 1e6)

    @classmethod
    def from_flags(cls, assignments: list[str]) -> "Rules":
        """From `NAME=VALUE` texts."""
        kinds = {name: type(default) for name, default in vars(cls()).items()}
        values = {}
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            try:
                values[name] = kinds[name](text)
            except (KeyError, ValueError):
                raise UserError(
                    f"--rule {assignment}: write NAME=NUMBER, with one of {', '.join(kinds)}"
                ) from None
        return cls(**values)
