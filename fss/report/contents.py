"""All that a report can say and show. The templates choose from it, and give it its order."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from fss.advice.next_step import Advice
from fss.report import (
    advice_words,
    comparison,
    exhibits,
    families,
    narrative,
    plates,
    published,
    setup_tables,
    terms,
    timing_result,
    verdict_tables,
)
from fss.report.comparison import Comparison
from fss.report.exhibits import GridExhibits
from fss.report.figures import canvas
from fss.report.formats import Table
from fss.report.narrative import Account
from fss.report.plates import Picture
from fss.report.timing_result import TimingResult
from fss.verdict import timing
from fss.verdict.analysis import Analysis

_MOST_ROWS = 24
"""A comparison's table with more rows than this goes to the appendix."""


class SweepFile(NamedTuple):
    """The advised next step of one grid."""

    name: str
    text: str


@dataclass(frozen=True)
class Result:
    """One of a report's answers: the verdict on a finite-size study, or a comparison."""

    title: str
    account: Account
    lead: Picture | None
    """The figure that carries the answer."""

    @property
    def has_exhibits(self) -> bool:
        return self.lead is not None


@dataclass(frozen=True)
class ComparisonResult(Result):
    """The result of those grids of one sweep that are no finite-size study."""

    table: Table
    key: str
    """What the table's columns mean."""
    advice: list[tuple[str, list[str]]]
    """The title of each grid that could grow into a study, with the sentences that say how."""

    @property
    def has_exhibits(self) -> bool:
        return self.lead is not None or bool(self.table.rows)

    @property
    def has_short_table(self) -> bool:
        return 0 < len(self.table.rows) <= _MOST_ROWS

    @property
    def has_long_table(self) -> bool:
        return len(self.table.rows) > _MOST_ROWS


class Contents:
    """The contents of the report on some grids.

    Its results are a verdict on each finite-size study, and a comparison of each sweep's other
    grids. `attempts` has a row for each attempt at training, and `source` says where the data came
    from.
    """

    def __init__(
        self,
        analyses: list[Analysis],
        advise: Callable[[Analysis], Advice | None],
        attempts: pd.DataFrame,
        source: str,
    ) -> None:
        self.analyses = analyses
        self.source = source
        self._attempts = attempts
        grids = [analysis.grid for analysis in analyses]
        self._records = [grid.training for grid in grids if grid.training]
        self._colours = canvas.colours_of(size for grid in grids for size in grid.sizes)

        self._detailed = families.beyond_phase_maps(analyses) or analyses
        """The grids that get advice, and tables and figures of their own."""
        self._tested = [analysis for analysis in self._detailed if analysis.main.statistics]
        self.advice = {
            analysis: advise(analysis)
            for analysis in self._detailed
            if analysis.grid.training or comparison.is_study(analysis.grid)
        }

        self._studies = [analysis for analysis in analyses if comparison.is_study(analysis.grid)]
        others = [analysis for analysis in analyses if analysis not in self._studies]
        of_sweeps = [analysis for analysis in others if analysis.grid.training]
        self._comparisons = [
            Comparison(*group) for group in comparison.group_by_source(of_sweeps).items()
        ]
        self._of_tables = [analysis for analysis in others if not analysis.grid.training]
        """The grids of a table that are no study. Their only result is the time to generalise."""
        self._timed = comparison.group_by_source(
            [analysis for analysis in analyses if analysis.verdict.timing]
        )
        self.contrasts = [
            timing.contrast([analysis.grid for analysis in group]) for group in self._timed.values()
        ]
        self._mapped = families.group_for_phase_maps(self._records)
        self._varied = families.group_variants(self._records)

        titles = [analysis.grid.title for analysis in self._detailed]
        titles += [compared.title for compared in self._comparisons]
        titles += [decays.title for decays in self._mapped]
        titles += [family.title for family in self._varied]
        titles += self._timed
        self._stems = _file_stems(titles)

    # The results.

    @property
    def heading(self) -> str:
        is_complete = all(analysis.grid.complete for analysis in self.analyses)
        return "Verdict" if is_complete else "Verdict (incomplete)"

    @property
    def results(self) -> list[Result]:
        return [*self.studies, *self.comparisons]

    @cached_property
    def studies(self) -> list[Result]:
        results = []
        for analysis in self._studies:
            advice = self.advice.get(analysis)
            account = narrative.account(analysis, advice, self._sweep_file_name(analysis))
            lead = self._grids[analysis].lead if analysis in self._grids else None
            results.append(Result(analysis.grid.title, account, lead))
        return results

    @cached_property
    def comparisons(self) -> list[ComparisonResult]:
        return [self._compare(compared) for compared in self._comparisons]

    @cached_property
    def timings(self) -> list[TimingResult]:
        """Each sweep's or table's time to generalise, unless another result says that none did."""
        told = {analysis for compared in self._comparisons for analysis in compared.analyses}
        results = []
        for (source, group), contrasts in zip(self._timed.items(), self.contrasts, strict=True):
            passages = [analysis.grid.passages for analysis in group if analysis.grid.passages]
            has_events = any(known.rows["time"].notna().any() for known in passages)
            if has_events or self._of_tables:
                results.append(timing_result.make(group, contrasts, self._stems[source], told))
        return results

    @property
    def notes(self) -> list[str]:
        """What was assumed in reading the grids that have no account of their own."""
        notes = [note for analysis in self._of_tables for note in narrative.of_table(analysis.grid)]
        return list(dict.fromkeys(notes))

    @property
    def main_figure(self) -> str | None:
        """The file of the figure that carries the answer, if the report has only one such."""
        leads = [result.lead for result in self.results if result.lead]
        leads = leads or [timed.figure for timed in self.timings]
        return leads[0].file if len(leads) == 1 else None

    @cached_property
    def sweep_files(self) -> dict[Analysis, SweepFile]:
        """The advised step of each grid whose step can be a sweep file."""
        files = {}
        for analysis, advice in self.advice.items():
            if advice and (text := advice_words.sweep_file(advice, analysis.grid)):
                files[analysis] = SweepFile(f"{self._stems[analysis.grid.title]}-next.toml", text)
        return files

    # The tables and figures of results.

    @cached_property
    def table_1(self) -> Table | None:
        """The studies' verdicts in brief. The file of Table 1 has all grids and all rows."""
        return verdict_tables.table_1_in_brief(self._studies) if self._studies else None

    @cached_property
    def table_2(self) -> Table | None:
        if not any(analysis.grid.training for analysis in self._tested):
            return None
        return verdict_tables.table_2(self._tested)

    @cached_property
    def order_figure(self) -> Picture | None:
        if not self._tested:
            return None
        return Picture("order", plates.of_order(self._tested, self._colours))

    @cached_property
    def beside_published(self) -> list[Table]:
        return verdict_tables.beside_published(self._studies)

    @property
    def grids(self) -> list[GridExhibits]:
        return list(self._grids.values())

    @cached_property
    def phase_maps(self) -> list[families.PhaseMap]:
        return [families.map_phases(family, self._stems[family.title]) for family in self._mapped]

    @cached_property
    def variants(self) -> list[families.Variants]:
        return [
            families.compare_variants(family, self._stems[family.title]) for family in self._varied
        ]

    # What decides whether a section has anything to say.

    @property
    def has_tests(self) -> bool:
        return any(narrative.has_tests_to_show(analysis) for analysis in self._tested)

    @property
    def has_tests_of_papers_grid(self) -> bool:
        return any(published.has_grid(analysis.grid) for analysis in self._tested)

    @property
    def has_papers_numbers(self) -> bool:
        """Whether `table_1` shows the numbers of the paper's tests."""
        return any(verdict_tables.shows_papers_numbers(analysis) for analysis in self._studies)

    @property
    def has_doubtful_spread(self) -> bool:
        return any(published.has_doubtful_spread(analysis.grid) for analysis in self._studies)

    # How the data were made and judged.

    @property
    def legend(self) -> str:
        of_networks = any(analysis.grid.training for analysis in self._studies)
        return f"{terms.OF_NETWORKS} {terms.LEGEND}" if of_networks else terms.LEGEND

    @property
    def unfinished(self) -> list[tuple[str, list[str]]]:
        """The title and the missing conditions of each grid whose account names only a few."""
        grids = [analysis.grid for analysis in self.analyses]
        return [
            (grid.title, grid.training.missing)
            for grid in grids
            if grid.training and len(grid.training.missing) > narrative.MISSING_NAMED
        ]

    @cached_property
    def settings(self) -> Table | None:
        known = [record for record in self._records if record.settings is not None]
        return setup_tables.settings(known) if known else None

    @cached_property
    def rules(self) -> Table:
        return setup_tables.rules(self.analyses[0].main.study.rules)

    @property
    def multiplier(self) -> str:
        """What the variance is multiplied by to give the susceptibility."""
        dimension = self.analyses[0].main.study.dimension
        return "seeds" if dimension is None else f"size^{dimension:g}"

    @cached_property
    def provenance(self) -> Table | None:
        return setup_tables.provenance(self._attempts) if len(self._attempts) else None

    @property
    def warnings(self) -> list[str]:
        """The distinct warnings that were given during training."""
        if self._attempts.empty:
            return []
        return sorted({text for texts in self._attempts["warnings"] for text in texts})

    @cached_property
    def exhibits(self) -> list[Table | Picture]:
        """Every table and figure. Each gets its files, whether or not a page shows it."""
        found: list[Table | Picture | None] = [verdict_tables.table_1(self._detailed)]
        found += self.beside_published
        for compared in self.comparisons:
            found += [compared.table if compared.table.rows else None, compared.lead]
        for timed in self.timings:
            found += [timed.figure, timed.cells, timed.changes]
        for grid in self.grids:
            found += [*grid.tables.values(), *grid.figures.values()]
        for phase_map in self.phase_maps:
            found += [phase_map.table, phase_map.figure]
        for variants in self.variants:
            found += [variants.table, variants.figure]
        found += [self.table_2, self.order_figure, self.settings, self.rules, self.provenance]
        # The lead of a comparison of one grid is among that grid's figures too.
        by_file = {exhibit.file: exhibit for exhibit in found if exhibit}
        return list(by_file.values())

    @cached_property
    def _grids(self) -> dict[Analysis, GridExhibits]:
        return {
            analysis: GridExhibits(
                analysis,
                stem=self._stems[analysis.grid.title],
                colours=self._colours,
                leads=self._leads(analysis),
                is_one_of_several=len(self.analyses) > 1,
            )
            for analysis in self._detailed
        }

    def _leads(self, analysis: Analysis) -> list[str]:
        """Return the kinds of this grid's figures that could lead a result, the best first."""
        if analysis in self._studies:
            return exhibits.leads_of_study(analysis)
        is_alone = any(compared.analyses == [analysis] for compared in self._comparisons)
        return ["training-curves"] if is_alone else []

    def _compare(self, compared: Comparison) -> ComparisonResult:
        name = f"{self._stems[compared.title]}-comparison"
        first = compared.analyses[0]
        if len(compared.analyses) == 1 and first in self._grids:
            lead = self._grids[first].lead
        else:
            plate = plates.of_curves([analysis.grid for analysis in compared.analyses])
            lead = Picture(name, plate) if plate else None
        advised = []
        for analysis in compared.analyses:
            if advice := self.advice.get(analysis):
                sweep_file = self._sweep_file_name(analysis)
                sentences = advice_words.sentences(advice, analysis.grid, sweep_file)
                advised.append((analysis.grid.title, sentences))
        return ComparisonResult(
            compared.title, compared.account(), lead, compared.table(name), compared.key, advised
        )

    def _sweep_file_name(self, analysis: Analysis) -> str | None:
        sweep_file = self.sweep_files.get(analysis)
        return sweep_file.name if sweep_file else None


def _file_stems(titles: Iterable[str]) -> dict[str, str]:
    """Give each title the start of its files' names. Titles that would share one are numbered."""
    stems: dict[str, str] = {}
    for title in dict.fromkeys(titles):
        stem = re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-.")[:100] or "table"
        if stem in stems.values():
            stem = f"{stem}-{len(stems)}"
        stems[title] = stem
    return stems
