"""The report's outline: which sections it has, in which order, and what the terminal shows."""

import re
import textwrap
from collections.abc import Callable
from functools import partial

import pandas as pd

from fss.advice.next_step import Advice
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.report import (
    advice_words,
    comparison,
    document,
    narrative,
    plates,
    published,
    replication,
    setup_tables,
    terms,
    verdict_json,
    web_page,
)
from fss.report import result_tables as tables
from fss.report.comparison import Comparison
from fss.report.document import Block, Picture, Place, Section, bullets
from fss.report.figures import canvas, chain, training
from fss.report.folder import APPENDIX, WEB_PAGE
from fss.report.formats import escape
from fss.report.grid_sections import GridSections
from fss.report.narrative import Account, has_tests_to_show
from fss.report.plates import Plate
from fss.verdict.analysis import Analysis
from observables.experiment import protocols

_MOST_ROWS = 24
"""A comparison's table with more rows than this goes to the appendix."""


class Report:
    """The report on some grids, which is in charge of its sections, their order and its file names.

    Its results are a verdict on each finite-size study, and a comparison of each sweep's other
    grids. Call `compose` once. It leaves each file's contents in `files`, and writes nothing.
    """

    def __init__(
        self, analyses: list[Analysis], advise: Callable[[Analysis], Advice | None]
    ) -> None:
        self.files: dict[str, bytes] = {}
        self._all = analyses
        self._grids = [analysis.grid for analysis in analyses]
        self._records = [grid.training for grid in self._grids if grid.training]
        self._phase_maps = _families(self._records, _phase_map_title)
        # The weight decays of a phase map have one size each, and need no files of their own.
        judged = [a for a in analyses if len(a.grid.sizes) > 1 or not self._is_mapped(a.grid)]
        self._judged = judged or analyses
        self._advice = {analysis: advise(analysis) for analysis in self._judged}
        self._studies = [
            a for a in analyses if comparison.is_study(a.grid) or published.has_grid(a.grid)
        ]
        self._comparisons = Comparison.of_each_sweep(
            [a for a in analyses if a not in self._studies]
        )
        self._results = len(self._studies) + len(self._comparisons)
        self._colours = canvas.colours_of(size for grid in self._grids for size in grid.sizes)
        self._slugs: dict[str, str] = {}
        self._details = {
            each: GridSections(
                each,
                self._slug(each.grid.title),
                f": {each.grid.title}" if len(analyses) > 1 else "",
                self._colours,
            )
            for each in self._judged
        }
        self._sections: list[Section] = []
        self._terminal: list[str] = []
        self._leads: list[Block] = []

    def compose(self, provenance: pd.DataFrame, source: str, width: int) -> str:
        """Fill `files`, and return the answers and their tables as text for the terminal.

        `provenance` has a row for each attempt at training, and `source` says where the data came
        from. `width` is the terminal's, in characters.
        """
        accounts = {analysis: self._account(analysis) for analysis in self._studies}
        answers = [(analysis.grid.title, account) for analysis, account in accounts.items()]
        answers += [(each.title, each.account()) for each in self._comparisons]
        self._add(Place.REPORT, "", *(_answer(title, account) for title, account in answers))
        beside_published = replication.tables(self._studies)
        if beside_published:
            self._add(Place.REPORT, "Beside the paper", published.MISMATCH, *beside_published)
        self._verdicts(accounts, width)
        for each in self._comparisons:
            self._comparison(each, width)
        for title, records in self._phase_maps.items():
            self._phase_map(title, records)
        for analysis, details in self._details.items():
            is_alone = analysis in accounts or any(
                x.analyses == [analysis] for x in self._comparisons
            )
            self._sections += details.rest(Place.IF_ROOM if is_alone else Place.APPENDIX)
        self._across_grids()
        self._variants()
        self._unfinished()
        self._settings(provenance, source)
        self._terminal += [table.terminal() for table in beside_published]
        self._how_to_read(width)
        self._make_files(", ".join(title for title, _ in answers))
        return "\n\n".join(self._terminal)

    @property
    def main_figure(self) -> str | None:
        """The file of the figure that carries the answer, if the report has only one such."""
        names = [f"{each.name}.png" for each in self._leads if isinstance(each, Picture)]
        return names[0] if len(names) == 1 else None

    def _make_files(self, title: str) -> None:
        heading = "Verdict" if all(x.complete for x in self._grids) else "Verdict (incomplete)"
        room = None if any(map(published.has_grid, self._grids)) else self._results
        # The file of Table 1 also has the grids and the rows that the report leaves out.
        self.files |= document.table_files(self._sections) | tables.verdicts(self._judged).files()
        self.files["verdict.json"] = verdict_json.as_json(self._all, self._advice).encode()
        self.files |= canvas.render_all(document.figures(self._sections))
        for name, text in document.pages(heading, self._sections, room).items():
            self.files[name] = text.encode()
        self.files[WEB_PAGE] = web_page.of(self.files, f"{heading}: {title}").encode()

    def _account(self, analysis: Analysis) -> Account:
        return narrative.account(analysis, self._advice.get(analysis), self._sweep_file(analysis))

    def _sweep_file(self, analysis: Analysis) -> str | None:
        """Add the advised step to `files` if it can be a sweep file, and return its name."""
        advice = self._advice.get(analysis)
        if not (advice and (text := advice_words.sweep_file(advice, analysis.grid))):
            return None
        name = f"{self._slug(analysis.grid.title)}-next.toml"
        self.files[name] = text.encode()
        return name

    def _verdicts(self, accounts: dict[Analysis, Account], width: int) -> None:
        """Add the studies' verdict table, and then each one's leading figure and its account."""
        if not accounts:
            return
        table = tables.findings({each: has_tests_to_show(each) for each in accounts})
        remarks = [published.SPREAD] * any(map(published.has_doubtful_spread, self._grids))
        self._add(Place.REPORT, "Table 1: the verdict", table, *remarks)
        for analysis, account in accounts.items():
            lead = self._details[analysis].take_lead() if analysis in self._details else []
            self._result(analysis.grid.title, account, lead, width)
        self._terminal.append(table.terminal())

    def _comparison(self, compared: Comparison, width: int) -> None:
        """Add a comparison's table of steps, its training curves and its account."""
        slug, first = self._slug(compared.title), compared.analyses[0]
        table, blocks = compared.table(f"{slug}-comparison"), list[Block]()
        if len(compared.analyses) == 1 and first in self._details:
            lead = self._details[first].take("training-curves")
        else:
            plate = plates.of_curves(compared.records)
            lead = [Picture(f"{slug}-comparison", plate)] if plate else []
        if 0 < len(table.rows) <= _MOST_ROWS:
            blocks += [table, compared.key]
        elif table.rows:
            blocks += [compared.key, "Each condition's steps are in the appendix."]
            self._add(Place.APPENDIX, f"Steps to fit and to generalise: {compared.title}", table)
        self._result(compared.title, compared.account(), blocks + lead, width)
        if table in blocks:
            self._terminal += [table.pruned().terminal(), textwrap.fill(compared.key, width)]
        for analysis in compared.analyses:
            if advice := self._advice.get(analysis):
                said = advice_words.sentences(advice, analysis.grid, self._sweep_file(analysis))
                title = f"Towards a finite-size study: {analysis.grid.title}"
                self._add(Place.APPENDIX, title, bullets(said))

    def _result(self, title: str, account: Account, lead: list[Block], width: int) -> None:
        """Add what leads one result and the lists of its account, and show that in the terminal."""
        are_several = self._results > 1
        self._leads += lead
        self._add(Place.REPORT, title if are_several else "", *lead)
        for heading, items in account.lists.items():
            place = Place.IF_ROOM if heading == "Why" else Place.REPORT
            self._add(place, f"{heading}: {title}" if are_several else heading, bullets(items))
        self._terminal += _as_text(title, account, width)

    def _across_grids(self) -> None:
        """Add the sections that set the grids side by side: Table 2 and the Binder minima."""
        tested = [analysis for analysis in self._judged if analysis.main.statistics]
        if not tested:
            return
        place = Place.APPENDIX if any(map(has_tests_to_show, tested)) else Place.FILES
        if any(published.has_grid(analysis.grid) for analysis in tested):
            place = Place.REPORT
        if any(analysis.grid.training for analysis in tested):
            table = tables.operations(tested)
            remark = "This table takes all Binder crossings, and Table 1 only the dominant branch."
            self._add(place, "Table 2: by operation", remark, table)
        caption = (
            "On the left, each size's least U₄, with one standard error; the dashed line leads to "
            "infinite size. Beside it, the samples where the two largest sizes come nearest to "
            "splitting into two groups."
        )
        plate = Plate(partial(chain.order, tested, self._colours), caption)
        self._add(place, "Binder minima and seed distributions", Picture("order", plate))

    def _is_mapped(self, grid: Grid) -> bool:
        """Tell whether the grid is part of a phase map."""
        record = grid.training
        return (
            record is not None
            and record.has_usual_axes
            and _phase_map_title(record) in self._phase_maps
        )

    def _variants(self) -> None:
        """Add a section for each group of grids that differ only in their variant."""
        named = [record for record in self._records if record.variant]
        for title, records in _families(named, _variants_title).items():
            name = f"{self._slug(title)}-variants"
            remark = "The plateau is the time from memorising to generalising, or to the end."
            blocks: list[Block] = [remark, tables.variants(name, records)]
            if any(len(record.curves) for record in records):
                caption = "Means over seeds during training, at the largest size."
                blocks.append(Picture(name, Plate(partial(training.variants, records), caption)))
            has_htc = any(record.column("htc") is not None for record in records)
            self._add(Place.APPENDIX if has_htc else Place.FILES, f"Variants of {title}", *blocks)

    def _phase_map(self, title: str, records: list[TrainingRecord]) -> None:
        """Add, for each prime, a map of what seeds do over fractions and weight decays."""
        rows = pd.concat([record.seeds for record in records if len(record.seeds)])
        caption = "What the seeds do. In (c), white is where most never grok."
        for p, own in rows.groupby("p"):
            heading = f"{title} p={p:g}"
            name = f"{self._slug(heading)}-phases"
            picture = Picture(name, Plate(partial(training.phase_map, own, terms.PHASES), caption))
            place = Place.IF_ROOM if own["fraction"].nunique() > 1 else Place.APPENDIX
            self._add(place, f"Phase map of {heading}", f"The values are in `{name}.csv`.", picture)
            self.files |= tables.phases(name, own, terms.PHASES).files()

    def _unfinished(self) -> None:
        """List every missing condition of the grids whose account names only the first few."""
        for grid in self._grids:
            if grid.training and len(missing := grid.training.missing) > narrative.MISSING_NAMED:
                self._add(Place.APPENDIX, f"Missing from {grid.title}", escape(", ".join(missing)))

    def _settings(self, provenance: pd.DataFrame, source: str) -> None:
        study = self._all[0].main.study
        if known := [record for record in self._records if record.settings is not None]:
            self._add(Place.APPENDIX, "Settings", setup_tables.settings(known))
        chi = "seeds" if study.dimension is None else f"size^{study.dimension:g}"
        remark = f"The susceptibility χ is {chi} × the variance."
        place = Place.APPENDIX if self._studies else Place.FILES
        self._add(place, "Rules", remark, setup_tables.rules(study.rules))
        blocks: list[Block] = [escape(source)]
        if len(provenance):
            warnings = sorted({text for texts in provenance["warnings"] for text in texts})
            blocks.append(setup_tables.provenance(provenance))
            self._add(Place.IF_ROOM, "Warnings during training", *map(escape, warnings))
        self._add(Place.APPENDIX, "Provenance", *blocks)

    def _how_to_read(self, width: int) -> None:
        """End the report with the meaning of its terms, and with the way to the appendix."""
        blocks = []
        if self._studies:
            of_networks = any(analysis.grid.training for analysis in self._studies)
            key = f"{terms.OF_NETWORKS} {terms.LEGEND}" if of_networks else terms.LEGEND
            blocks.append(key)
            self._terminal.append(textwrap.fill(key, width))
        records = [x.grid.training for x in self._studies if has_tests_to_show(x)]
        if any(record and record.protocol == protocols.PAPER for record in records):
            blocks.append(terms.TABLE_1)
        blocks.append(
            f"The [appendix]({APPENDIX}) has the other tables and figures, and the settings."
        )
        self._add(Place.REPORT, "Terms" if self._studies else "", *blocks)

    def _add(self, place: Place, title: str, *blocks: Block) -> None:
        self._sections.append(Section(place, title, list(blocks)))

    def _slug(self, title: str) -> str:
        """Return a file name for a title. Titles that would share one get a number added."""
        if title not in self._slugs:
            slug = re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-.")[:100] or "table"
            taken = slug in self._slugs.values()
            self._slugs[title] = f"{slug}-{len(self._slugs)}" if taken else slug
        return self._slugs[title]


def _answer(title: str, account: Account) -> str:
    return f"**{escape(title)}.** {escape(' '.join(account.answer))}"


def _as_text(title: str, account: Account, width: int) -> list[str]:
    fill = partial(textwrap.fill, width=width, break_on_hyphens=False)
    blocks = [fill(f"{title}: {' '.join(account.answer)}")]
    for heading, items in account.lists.items():
        lines = (fill(item, initial_indent="- ", subsequent_indent="  ") for item in items)
        blocks.append("\n".join([f"{heading}:", *lines]))
    return blocks


def _phase_map_title(record: TrainingRecord) -> str:
    return " ".join(filter(None, (record.sweep, record.variant, record.scan, record.operation)))


def _variants_title(record: TrainingRecord) -> str:
    title = " ".join(filter(None, (record.sweep, record.scan, record.operation)))
    return title if record.weight_decay == 1 else f"{title} wd={record.weight_decay:g}"


def _families(
    records: list[TrainingRecord], title_of: Callable[[TrainingRecord], str]
) -> dict[str, list[TrainingRecord]]:
    """Group the records by title, and keep the groups of several that have seeds to compare."""
    groups: dict[str, list[TrainingRecord]] = {}
    for record in records:
        if record.has_outcomes and record.has_usual_axes:
            groups.setdefault(title_of(record), []).append(record)
    return {
        title: group
        for title, group in groups.items()
        if len(group) > 1 and any(len(record.seeds) for record in group)
    }
