"""The verdict as a notebook gets it: with its curves and its figures."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from fss.report import worded
from fss.verdict.analysis import Analysis
from observables.support.errors import UserError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Verdict(worded.WordedVerdict):
    """Its fields are those of `verdict.json`, so `dataclasses.asdict` gives plain values."""

    @classmethod
    def of(cls, analysis: Analysis) -> "Verdict":
        verdict = cls(**vars(worded.in_words(analysis.verdict)))
        object.__setattr__(verdict, "_analysis", analysis)
        return verdict

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each size and control. Each `_error` is one bootstrap standard error."""
        analysis, frames = self._source(), []
        study, found = analysis.main.study, analysis.threshold
        shares = {curve.size: curve for curve in found.outcomes.every_curve} if found else {}
        for curve in study.every_curve:
            frame = pd.DataFrame({"size": curve.size, "samples": curve.counts}, curve.controls)
            statistics = [
                ("mean", curve, curve.mean),
                ("susceptibility", curve, curve.susceptibility(study.dimension)),
                ("binder", curve, curve.binder()),
            ]
            if outcomes := shares.get(curve.size):
                statistics.append(("share", outcomes, outcomes.mean))
            for name, source, statistic in statistics:
                frame[name] = pd.Series(statistic.value, source.controls)
                frame[f"{name}_error"] = pd.Series(statistic.error, source.controls)
            frames.append(frame.rename_axis("control").set_index("size", append=True).swaplevel())
        return pd.concat(frames).reset_index() if frames else pd.DataFrame()

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """The report's figures of this grid, by name. Each one's caption is its label."""
        from fss.report import plates
        from fss.report.figures import canvas

        analysis, figures = self._source(), {}
        for name, plate in plates.of_grid(analysis, canvas.colours_of(analysis.grid.sizes)).items():
            figures[name] = plate.draw()
            figures[name].set_label(plate.caption)
        return figures

    def _source(self) -> Analysis:
        if (analysis := vars(self).get("_analysis")) is None:
            raise UserError("only a verdict that fss.run_chain returned has curves and figures")
        return analysis
