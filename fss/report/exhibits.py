"""One grid's tables and figures, and what the templates must know to choose among them."""

from collections.abc import Callable, Sequence

from fss.report import narrative, plates, published, result_tables, verdict_tables
from fss.report.figures.canvas import Colours
from fss.report.formats import Table
from fss.report.plates import Picture
from fss.verdict.analysis import Analysis


class GridExhibits:
    """The tables and the figures that one grid has the data for, by kind.

    A file's name is `stem` and then its kind. The figure that leads the grid's result is the first
    of the kinds in `leads` that it has.
    """

    def __init__(
        self,
        analysis: Analysis,
        stem: str,
        colours: Colours,
        leads: Sequence[str],
        is_one_of_several: bool,
    ) -> None:
        self._analysis = analysis
        self._is_one_of_several = is_one_of_several
        self.figures = {
            kind: Picture(f"{stem}-{kind}", plate)
            for kind, plate in plates.of_grid(analysis, colours).items()
        }
        self.tables = {
            kind: tabulate(f"{stem}-{kind}", analysis)
            for kind, tabulate in _tabulators(analysis).items()
        }
        self.lead = next((self.figures[kind] for kind in leads if kind in self.figures), None)

    def heading(self, text: str) -> str:
        """Return a section's heading, which names the grid if the report has others."""
        return f"{text}: {self._analysis.grid.title}" if self._is_one_of_several else text

    def table(self, kind: str) -> Table | None:
        return self.tables.get(kind)

    def figure(self, kind: str) -> Picture | None:
        """Return the figure of this kind, unless there is none or it is the lead."""
        figure = self.figures.get(kind)
        return None if figure is self.lead else figure

    @property
    def is_papers(self) -> bool:
        return published.has_grid(self._analysis.grid)

    @property
    def has_several_controls(self) -> bool:
        return len(self._analysis.grid.controls) > 1

    @property
    def has_rise(self) -> bool:
        return _has_rise(self._analysis)

    @property
    def has_brackets(self) -> bool:
        hysteresis = self._analysis.verdict.hysteresis
        return bool(hysteresis and hysteresis.by_size)

    @property
    def has_tests(self) -> bool:
        return narrative.has_tests_to_show(self._analysis)

    @property
    def has_exponents(self) -> bool:
        exponents = self._analysis.exponents
        return bool(exponents and any(quantity.estimate for quantity in exponents.quantities))

    @property
    def has_collapse(self) -> bool:
        exponents = self._analysis.exponents
        return bool(exponents and exponents.collapse and exponents.collapse.reliable)


def leads_of_study(analysis: Analysis) -> list[str]:
    """Return the kinds of figure that could carry a study's answer, the best first."""
    verdict = analysis.verdict
    suits = {
        "hysteresis": verdict.hysteresis and not analysis.grid.training,
        "binder": verdict.audit.transition == "supported",
        "threshold": _has_rise(analysis) and narrative.threshold_leads(analysis),
        "training-curves": verdict.audit.faults,
        "order-parameter": not verdict.audit.misses_grokking,
    }
    suitable = [kind for kind, is_suitable in suits.items() if is_suitable]
    return [*suitable, "threshold"]


def _has_rise(analysis: Analysis) -> bool:
    """Tell whether the threshold lies inside the grid at any size and time."""
    rises = analysis.measured.surface.rises.values() if analysis.measured else ()
    return any(rise.is_inside for rise in rises)


def _tabulators(analysis: Analysis) -> dict[str, Callable[[str, Analysis], Table]]:
    """Return the function that makes each table that this grid has the data for, by kind."""
    tabulators: dict[str, Callable[[str, Analysis], Table]] = {}
    if not analysis.grid.has_values:
        return tabulators
    if analysis.verdict.threshold:
        tabulators["boundaries"] = result_tables.threshold
        tabulators["surface"] = result_tables.surface
    if analysis.verdict.hysteresis:
        tabulators["brackets"] = result_tables.brackets
    if "generalise_step" in analysis.times:
        tabulators["steps"] = result_tables.steps
    if not analysis.main.statistics:
        return tabulators
    tabulators["paper"] = verdict_tables.papers_tests
    tabulators["links"] = result_tables.links
    tabulators["order"] = result_tables.order
    tabulators["exponents"] = result_tables.exponents
    if analysis.cuts:
        tabulators["time"] = result_tables.earlier_ends
    if analysis.cutoffs:
        tabulators["cutoffs"] = result_tables.cutoffs
    if analysis.screened:
        tabulators["screening"] = result_tables.screening
    return tabulators
