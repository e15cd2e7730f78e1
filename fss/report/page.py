"""The layout of the report: `report.md`, with its tables and figures beside it."""

import re
import textwrap
from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fss.advice.next_step import Advice
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.report import advice_words, narrative, plates, terms, verdict_json
from fss.report import result_tables as tables
from fss.report.figures import canvas, chain, training
from fss.report.folder import PAGE
from fss.report.formats import Table, escape
from fss.report.narrative import Account
from fss.report.plates import Plate
from fss.verdict.analysis import Analysis


class Report:
    """The report on some grids, which is in charge of its sections, their order and its file names.

    Call `compose` once. It leaves each file's contents in `files`, and writes nothing to disk.
    """

    def __init__(
        self, analyses: list[Analysis], advise: Callable[[Analysis], Advice | None]
    ) -> None:
        self.files: dict[str, bytes] = {}
        self._all = analyses
        self._grids = [analysis.grid for analysis in analyses]
        self._records = [grid.training for grid in self._grids if grid.training]
        self._phase_maps = _families(self._records, _phase_map_title)
        # The weight decays of a phase map have one size each, and no verdict worth a column.
        judged = [a for a in analyses if len(a.grid.sizes) > 1 or not self._is_mapped(a.grid)]
        self._judged = judged or analyses
        self._advice = {analysis: advise(analysis) for analysis in self._judged}
        self._colours = canvas.colours_of(size for grid in self._grids for size in grid.sizes)
        self._blocks: list[str] = []
        self._figures: dict[str, Callable[[], Figure]] = {}
        self._slugs: dict[str, str] = {}

    def compose(self, provenance: pd.DataFrame, source: str, width: int) -> str:
        """Fill `files`, and return the answers and the verdict table as text for the terminal.

        `provenance` has a row for each attempt at training, and `source` says where the data came
        from. `width` is the terminal's, in characters.
        """
        summary = self._verdict(width)
        for analysis in self._judged:
            self._details(analysis)
        if any(analysis.main.statistics for analysis in self._judged):
            self._across_grids()
        self._variants()
        for title, records in self._phase_maps.items():
            self._phase_map(title, records)
        self._settings(provenance, source)
        self.files["verdict.json"] = verdict_json.as_json(self._all, self._advice).encode()
        self.files[PAGE] = ("\n\n".join(self._blocks) + "\n").encode()
        self.files |= canvas.render_all(self._figures)
        return summary

    @property
    def main_figure(self) -> str | None:
        """The file of the figure that shows the threshold or the loop, if only one grid has one."""
        for kind in ("hysteresis", "threshold"):
            if len(names := [x for x in self._figures if x.endswith(f"-{kind}")]) == 1:
                return f"{names[0]}.png"
        return None

    def _verdict(self, width: int) -> str:
        """Add each grid's account and Table 1 to the page, and return them for the terminal."""
        complete = all(grid.complete for grid in self._grids)
        self._blocks.append("# Verdict" if complete else "# Verdict (incomplete)")
        table, said = tables.verdicts(self._judged), []
        for analysis in self._all:
            title, advice, name = analysis.grid.title, self._advice.get(analysis), None
            if analysis not in self._judged and analysis.grid.complete:
                continue
            if advice and (text := advice_words.sweep_file(advice, analysis.grid)):
                name = f"{self._slug(title)}-next.toml"
                self.files[name] = text.encode()
            account = partial(narrative.account, analysis, advice, name)
            self._blocks += _as_markdown(title, account(name_all=True))
            said += _as_text(title, account(), width)
        key = f"{terms.OF_NETWORKS} {terms.LEGEND}" if self._records else terms.LEGEND
        self._blocks.append(key)
        self._section(2, "Table 1: diagnostics", terms.TABLE_1, table)
        return "\n\n".join([*said, table.terminal(), textwrap.fill(key, width)])

    def _across_grids(self) -> None:
        """Add the sections that set the grids side by side: Table 2 and the Binder minima."""
        with_evidence = [analysis for analysis in self._judged if analysis.main.statistics]
        if any(analysis.grid.training for analysis in with_evidence):
            remark = "The mean and spread of all crossings, not only of those where most lie."
            self._section(2, "Table 2: by operation", remark, tables.operations(with_evidence))
        self._section(2, "Binder minima and seed distributions")
        caption = (
            "On the left, each size's least U₄, with one standard error; the dashed line leads to "
            "infinite size. Beside it, the samples where the two largest sizes come nearest to "
            "splitting into two groups."
        )
        self._figure("order", Plate(partial(chain.order, with_evidence, self._colours), caption))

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
            self._section(2, f"Variants of {title}", remark, tables.variants(name, records))
            if any(len(record.curves) for record in records):
                caption = "Means over seeds during training, at the largest size."
                self._figure(name, Plate(partial(training.variants, records), caption))

    def _phase_map(self, title: str, records: list[TrainingRecord]) -> None:
        """Add, for each prime, a map of what seeds do over fractions and weight decays."""
        rows = pd.concat([record.seeds for record in records if len(record.seeds)])
        words = terms.phases(records[0].setting("observables.instant_steps"))
        caption = "What the seeds do. In (c), white is where most never grok."
        for p, own in rows.groupby("p"):
            heading = f"{title} p={p:g}"
            name = f"{self._slug(heading)}-phases"
            self._section(2, f"Phase map of {heading}", f"The values are in `{name}.csv`.")
            self._figure(name, Plate(partial(training.phase_map, own, words), caption))
            self.files |= tables.phases(name, own, words).files()

    def _details(self, analysis: Analysis) -> None:
        """Add one grid's own section, with its tables and figures."""
        grid, slug = analysis.grid, self._slug(analysis.grid.title)
        if not (grid_plates := plates.of_grid(analysis, self._colours)):
            return

        def figures(*names: str) -> None:
            for name in filter(grid_plates.__contains__, names):
                self._figure(f"{slug}-{name}", grid_plates[name])

        self._section(2, f"Details of {grid.title}")
        if threshold := analysis.verdict.threshold:
            table = tables.threshold(f"{slug}-boundaries", analysis, threshold)
            self._section(3, "The threshold", terms.THRESHOLD, table)
            figures("threshold")
        if hysteresis := analysis.verdict.hysteresis:
            table = tables.brackets(f"{slug}-brackets", grid, hysteresis)
            self._section(3, "Two starts", terms.TWO_STARTS, table)
            figures("hysteresis")
        if "time" in grid_plates or analysis.cuts:
            self._training_time(analysis, slug)
        figures("time", "training-curves", "fourier")
        self._section(3, "The tests")
        figures("order-parameter")
        if analysis.main.statistics is None:
            return
        self._table(tables.links(f"{slug}-links", analysis))
        figures("binder", "susceptibility")
        self._section(3, "Order", terms.ORDER, tables.order(f"{slug}-order", analysis))
        for heading, name, chains, text in (
            (
                "Cutoff robustness",
                "cutoffs",
                analysis.cutoffs,
                "HTC with k directions in its head.",
            ),
            ("Screening of other observables", "screening", analysis.screened, ""),
        ):
            if chains:
                self._section(
                    3, heading, text, tables.chains(f"{slug}-{name}", "Observable", chains)
                )
                figures(name)
        table = tables.exponents(f"{slug}-exponents", analysis)
        self._section(3, "Exploratory exponents", terms.EXPONENTS, table)
        figures("collapse")

    def _training_time(self, analysis: Analysis, slug: str) -> None:
        self._section(3, "Training time")
        if "grok_step" in analysis.times:
            self.files |= tables.times(f"{slug}-steps", analysis).files()
            self._blocks.append(f"Each condition's median steps are in `{slug}-steps.csv`.")
        if analysis.cuts and analysis.main.statistics:
            chains = {f"a {cut.name}": each for cut, each in analysis.cuts.items()}
            self._blocks.append(
                "The verdicts, had training ended earlier. The midpoint here is where the judged "
                "value is halfway up, and is not the threshold's."
            )
            self._table(tables.chains(f"{slug}-time", "Steps", chains | {"all": analysis.main}))

    def _settings(self, provenance: pd.DataFrame, source: str) -> None:
        study = self._all[0].main.study
        chi = "seeds" if study.dimension is None else f"size^{study.dimension:g}"
        self._section(2, "Settings", f"The susceptibility χ is {chi} × the variance.")
        if known := [record for record in self._records if record.settings is not None]:
            self._table(tables.settings(known))
        self._table(tables.rules(study.rules))
        self._section(2, "Provenance", escape(source))
        if len(provenance):
            self._table(tables.provenance(provenance))
            warnings = sorted({text for texts in provenance["warnings"] for text in texts})
            self._blocks += [f"Warning during training: {escape(text)}" for text in warnings]

    def _section(self, level: int, title: str, text: str = "", table: Table | None = None) -> None:
        self._blocks.append(f"{'#' * level} {escape(title)}")
        if text:
            self._blocks.append(text)
        if table:
            self._table(table)

    def _table(self, table: Table) -> None:
        self._blocks.append(table.markdown())
        self.files |= table.files()

    def _figure(self, name: str, plate: Plate) -> None:
        self._figures[name] = plate.draw
        caption = f"**Figure {len(self._figures)}.** {escape(plate.caption)}"
        self._blocks += [f"![{name}]({name}.png)", caption]

    def _slug(self, title: str) -> str:
        """Return a file name for a title. Titles that would share one get a number added."""
        if title not in self._slugs:
            slug = re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-.")[:100] or "table"
            taken = slug in self._slugs.values()
            self._slugs[title] = f"{slug}-{len(self._slugs)}" if taken else slug
        return self._slugs[title]


def _as_markdown(title: str, account: Account) -> list[str]:
    blocks = [f"**{escape(title)}.** {escape(' '.join(account.answer))}"]
    for heading, items in account.lists.items():
        blocks += [f"*{heading}*", "\n".join(f"- {escape(item)}" for item in items)]
    return blocks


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
