"""The limits and levels that the verdict's tests use. docs/verdict.md gives their reasons."""

from dataclasses import dataclass

from observables.experiment.settings import Section, assumed
from observables.support.errors import UserError


@dataclass(frozen=True)
class Rules(Section):
    """The limits and levels that the verdict's tests use, as in `Rules(alpha=0.01)`.

    Pass them to `fss.run_chain` as `rules`. The audit's error rates were measured with the
    defaults. Each field's allowed range is in brackets below.

    Attributes:
        branch_steps: The half-width, in grid steps, of the dominant branch of Binder crossings,
            whose mean is the paper's f_c (0.01 to 1e6).
        delta_aic: The lead in Akaike's information criterion (AIC) by which one fit clearly beats
            another. Both rule sets use it (0 to 1e6).
        strong_delta_aic: The lead in AIC that is decisive. The audit needs it to reject a
            transition for a peak that levels off, and the report to call a crossover strongly
            disfavoured (0 to 1e6).
        near_zero: How close to zero the limit of the Binder minima must be for the paper's rules to
            call a transition continuous. An interval that holds zero does too (0 to 1).
        gap_balance: The least share of samples on each side of a gap, in the paper's test of
            bimodality (0.01 to 0.5).
        trim: The share of samples cut from each tail, when the paper's rules check that a negative
            Binder minimum does not come from outliers (0 to 0.2).
        alpha: The significance level of the audit's tests (1e-6 to 0.5).
        negligible_growth: The power of the volume, size^dimension, up to which the growth of the
            susceptibility's peak counts as none. With no dimension it is a power of size (0 to 10).
        negligible_sharpening: The power of size up to which a change counts as none, in the mean's
            steepest slope (0 to 10).
        peak_region: The share of its height down to which a peak of the variance extends, when the
            audit asks whether all sizes' peaks overlap (0.01 to 1).
        resamples: The number of bootstrap resamples. For a very large table it is lowered, to as
            few as 100 (50 to 5,000).
        negligible_contrast: The difference, in standard deviations of the judged value, between
            seeds that generalise and the rest, below which the value misses grokking (0 to 10).
        negligible_shift: The share of its midpoint by which a threshold may move in the second half
            of training, before the audit withholds its support (0 to 1).
        peak_drift: How many times as fast as it narrows the variance's peak may move with size,
            before the audit withholds its support (1 to 1e6).

    Raises:
        UserError: If a value is outside its range.
    """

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
    # The experiment's validity, and the audit again. New rules go last.
    negligible_contrast: float = assumed(0.5, 0, 10)
    negligible_shift: float = assumed(0.02, 0, 1)
    peak_drift: float = assumed(1.2, 1, 1e6)

    @classmethod
    def from_flags(cls, assignments: list[str]) -> "Rules":
        """Make rules from the texts that the flag `--rule` takes.

        Args:
            assignments: Texts of the form `NAME=NUMBER`, such as "alpha=0.01".

        Returns:
            The rules with these values, and with the defaults for the rest.

        Raises:
            UserError: If a name is unknown, or a value is not a number of that field's type and
                range.
        """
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
