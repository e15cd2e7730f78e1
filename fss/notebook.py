"""The verdict for notebooks, which can also give its grid's curves and figures."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from fss.stats.curves import Curve
from fss.stats.resampled import Resampled
from fss.verdict import conclusions
from fss.verdict.analysis import Analysis
from fss.verdict.study import Study
from observables.support.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Verdict(conclusions.Verdict):
    """The answer for one grid, as `fss.run_chain` returns it.

    Its fields are named as in `verdict.json`, and `dataclasses.asdict` turns them into plain
    values. An estimate has a `value` and a 95% interval from `low` to `high`, or is None where the
    data cannot give it. The properties `curves` and `figures` are computed on first use.

    Attributes:
        paper: The verdict by the paper's rules. Its `transition` is "supported", "rejected" or
            "inconclusive", and `reason` says why. Its `order` is "continuous", "first-order" or
            "unresolved". `f_c` estimates the critical control, and `links` holds each test's
            result. It also has the numbers of the paper's tables, such as `delta_aic`.
        audit: The verdict by the audit, whose error rates are measured. It too has `transition`,
            `reason`, `order`, `f_c` and `links`. Its `flags` are warnings by name, and its
            `remedies` say what would decide an inconclusive verdict.
        threshold: The measurements of the threshold, or None if the values can have none. It has
            slopes such as `width_exponent`, and in `by_size` each size's midpoint and width.
        hysteresis: The measurements of two starts, or None without them. Its `by_size` has the
            `lower` and `upper` end of each size's bracket, and their `gap`.
        dependence: The judged value's `change` across the grid, and a permutation test's `p_value`.
        without_collapses: Under the paper's protocol, what is left without the collapsed logs.
        timing: The time to generalise, or None if it is not known. Its `cells` have each `median`,
            and its `powers` say how that changes with the size and the control.
    """

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A table of statistics, with a row for each `size` and `control`.

        It has the number of `samples`, their `mean`, the `susceptibility` and the Binder cumulant
        `binder`. Where there are yes-or-no outcomes, `share` is the share of yeses. Each statistic
        has its bootstrap standard error in a column such as `mean_error`.

        Raises:
            UserError: If this verdict did not come from `fss.run_chain`.
        """
        analysis = self._source()
        study = analysis.main.study
        outcomes = _outcome_curves(analysis)
        frames = [_tabulate(study, curve, outcomes.get(curve.size)) for curve in study.every_curve]
        return pd.concat(frames).reset_index() if frames else pd.DataFrame()

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """The report's matplotlib figures of this grid, by name. Nothing is saved.

        A figure's `get_label()` gives its caption.

        Raises:
            UserError: If this verdict did not come from `fss.run_chain`.
        """
        from fss.report import plates
        from fss.report.figures import canvas

        analysis = self._source()
        colours = canvas.colours_of(analysis.grid.sizes)
        figures = {}
        for name, plate in plates.of_grid(analysis, colours).items():
            figures[name] = plate.draw()
            figures[name].set_label(plate.caption)
        return figures

    def _source(self) -> Analysis:
        if (analysis := vars(self).get("_analysis")) is None:
            raise UserError("only a verdict that fss.run_chain returned has curves and figures")
        return analysis


def hand_over(analysis: Analysis) -> Verdict:
    """Return the analysis's verdict, which keeps the analysis for its curves and figures."""
    verdict = Verdict(**vars(analysis.verdict))
    # As a field it would be compared, printed and copied by `dataclasses.asdict`.
    object.__setattr__(verdict, "_analysis", analysis)
    return verdict


def _outcome_curves(analysis: Analysis) -> dict[float, Curve]:
    """Return each size's curve of yes-or-no outcomes, if the grid has any."""
    grid = analysis.grid
    if grid.training and grid.training.has_outcomes:
        samples = grid.samples(grid.training.generalised())
    elif grid.is_yes_or_no:
        samples = grid.samples()
    else:
        return {}
    return {curve.size: curve for curve in analysis.main.study.with_samples(samples).every_curve}


def _tabulate(study: Study, curve: Curve, outcomes: Curve | None) -> pd.DataFrame:
    """Return one size's rows of `Verdict.curves`, indexed by size and control."""
    frame = pd.DataFrame({"size": curve.size, "samples": curve.counts}, curve.controls)

    def add(name: str, statistic: Resampled, source: Curve) -> None:
        frame[name] = pd.Series(statistic.value, source.controls)
        frame[f"{name}_error"] = pd.Series(statistic.error, source.controls)

    add("mean", curve.mean, curve)
    add("susceptibility", study.susceptibility(curve), curve)
    add("binder", curve.binder(), curve)
    if outcomes:
        add("share", outcomes.mean, outcomes)
    return frame.rename_axis("control").set_index("size", append=True).swaplevel()
