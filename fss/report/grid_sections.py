"""One grid's tables and figures as sections, each placed by how much it has to say."""

from fss.report import narrative, plates, published, terms
from fss.report import result_tables as tables
from fss.report.document import Block, Picture, Place, Section
from fss.report.figures.canvas import Colours
from fss.report.narrative import has_tests_to_show
from fss.verdict.analysis import Analysis


def _has_a_rise(analysis: Analysis) -> bool:
    rises = analysis.measured.surface.rises.values() if analysis.measured else ()
    return any(rise.is_inside for rise in rises)


class GridSections:
    """The sections of one grid. Each figure is handed out once, so take any that leads first."""

    def __init__(self, analysis: Analysis, slug: str, suffix: str, colours: Colours) -> None:
        """`slug` starts the name of each file, and `suffix` ends each heading."""
        self._analysis, self._slug, self._suffix = analysis, slug, suffix
        self._plates = plates.of_grid(analysis, colours)
        self._is_empty = not self._plates

    def take(self, *names: str) -> list[Block]:
        """Hand out those of these figures that the grid has, and that are not yet placed."""
        return [
            Picture(f"{self._slug}-{x}", self._plates.pop(x)) for x in names if x in self._plates
        ]

    def take_lead(self) -> list[Block]:
        """Hand out the one figure that carries a study's answer."""
        verdict, of_networks = self._analysis.verdict, self._analysis.grid.training is not None
        suits = {
            "hysteresis": verdict.hysteresis and not of_networks,
            "binder": verdict.audit.transition == "supported",
            "threshold": _has_a_rise(self._analysis) and narrative.threshold_leads(self._analysis),
            "training-curves": verdict.audit.faults,
            "order-parameter": not verdict.audit.misses_grokking,
        }
        names = [name for name in (*filter(suits.get, suits), "threshold") if name in self._plates]
        return self.take(*names[:1])

    def rest(self, prominent: Place) -> list[Section]:
        """Return all other sections. Those that support the answer get the place `prominent`."""
        if self._is_empty:
            return []
        return [*self._of_outcomes(prominent), *self._of_value(prominent)]

    def _of_outcomes(self, prominent: Place) -> list[Section]:
        """Return the sections on whether and when the samples pass their threshold."""
        analysis, slug, grid = self._analysis, self._slug, self._analysis.grid
        sections = [self._section(prominent, "Training curves", *self.take("training-curves"))]
        if threshold := analysis.verdict.threshold:
            table = tables.threshold(f"{slug}-boundaries", analysis, threshold)
            place = Place.APPENDIX if _has_a_rise(analysis) else Place.FILES
            if place is Place.APPENDIX and narrative.threshold_leads(analysis):
                place = prominent
            sections += [
                self._section(place, "The threshold", *self.take("threshold")),
                self._section(place, "The threshold at each size", terms.THRESHOLD, table),
                self._section(
                    Place.FILES, "", tables.surface(f"{slug}-surface", analysis, threshold)
                ),
            ]
        if hysteresis := analysis.verdict.hysteresis:
            table = tables.brackets(f"{slug}-brackets", grid, hysteresis)
            place = Place.APPENDIX if hysteresis.by_size else Place.FILES
            sections += [
                self._section(prominent, "Two starts", *self.take("hysteresis")),
                self._section(place, "The brackets of the two starts", terms.TWO_STARTS, table),
            ]
        has_curve = len(grid.controls) > 1
        has_times = has_curve and "generalise_step" in analysis.times
        timed = self.take("time")
        sections.append(
            self._section(prominent if has_times else Place.FILES, "Training time", *timed)
        )
        if (timed or analysis.cuts) and "generalise_step" in analysis.times:
            sections.append(self._section(Place.FILES, "", tables.times(f"{slug}-steps", analysis)))
        place = Place.APPENDIX if has_curve else Place.FILES
        return [*sections, self._section(place, "The Fourier probe", *self.take("fourier"))]

    def _of_value(self, prominent: Place) -> list[Section]:
        """Return the sections on the judged value, and on the observables beside it."""
        analysis, slug, grid = self._analysis, self._slug, self._analysis.grid
        # `detail` is for the paper's own figures, and `further` for what we add to them.
        further = Place.APPENDIX if has_tests_to_show(analysis) else Place.FILES
        is_papers = published.has_grid(grid)
        detail = Place.REPORT if is_papers else further
        is_asked = analysis.verdict.audit.transition != "inconclusive" or not analysis.measured
        tests = prominent if is_asked and detail is Place.APPENDIX else detail
        means = Place.APPENDIX if tests is Place.FILES and len(grid.controls) > 1 else tests
        sections = [self._section(means, "The judged value", *self.take("order-parameter"))]
        if analysis.main.statistics is None:
            return sections
        of_paper = tables.of_papers_tests(f"{slug}-paper", analysis)
        sections += [
            self._section(tests, "The Binder cumulant", *self.take("binder")),
            self._section(tests, "The susceptibility", *self.take("susceptibility")),
            self._section(further, "The paper's tests", terms.TABLE_1, of_paper),
            self._section(further, "The tests", tables.links(f"{slug}-links", analysis)),
            self._section(further, "Order", terms.ORDER, tables.order(f"{slug}-order", analysis)),
        ]
        if analysis.cuts:
            chains = {f"a {cut.name}": each for cut, each in analysis.cuts.items()}
            table = tables.chains(f"{slug}-time", "Steps", chains | {"all": analysis.main})
            sections.append(self._section(further, "Had training ended earlier", table))
        screening = detail if is_papers else Place.APPENDIX
        for place, title, name, chains in (
            (detail, "Cutoff robustness", "cutoffs", analysis.cutoffs),
            (screening, "Screening of other observables", "screening", analysis.screened),
        ):
            if chains:
                table = tables.chains(f"{slug}-{name}", "Observable", chains)
                sections.append(self._section(place, title, table, *self.take(name)))
        exponents, table = analysis.exponents, tables.exponents(f"{slug}-exponents", analysis)
        assert exponents is not None
        place = detail if any(each.estimate for each in exponents.quantities) else Place.FILES
        sections.append(self._section(place, "Exploratory exponents", terms.EXPONENTS, table))
        place = detail if exponents.collapse and exponents.collapse.reliable else Place.FILES
        return [*sections, self._section(place, "Data collapse", *self.take("collapse"))]

    def _section(self, place: Place, title: str, *blocks: Block) -> Section:
        return Section(place, f"{title}{self._suffix}", list(blocks))
