"""Putting the report together: `report.md`, with its tables and figures beside it."""

import re
from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.report import narrative
from fss.report import result_tables as tables
from fss.report.figures import canvas, chain, training
from fss.report.folder import PAGE
from fss.report.formats import Table, escape
from fss.verdict import follow_up
from fss.verdict.analysis import Analysis


class Report:
    def __init__(self, analyses: list[Analysis]) -> None:
        self.files: dict[str, bytes] = {}
        self._all = analyses
        self._grids = [analysis.grid for analysis in analyses]
        self._records = [grid.training for grid in self._grids if grid.training]
        self._phase_maps = _families(self._records, _phase_map_title)
        # The weight decays of a phase map have one size each, and no verdict worth a column.
        judged = [a for a in analyses if len(a.grid.sizes) > 1 or not self._is_mapped(a.grid)]
        self._judged = judged or analyses
        self._colours = canvas.colours_of(size for grid in self._grids for size in grid.sizes)
        self._blocks: list[str] = []
        self._figures: dict[str, Callable[[], Figure]] = {}
        self._slugs: dict[str, str] = {}

    def compose(self, provenance: pd.DataFrame, source: str) -> list[str]:
        """Fill `files`. Returns the verdict table and its paragraphs, for the terminal."""
        summary = self._verdict()
        if any(analysis.main.evidence for analysis in self._judged):
            self._across_grids()
        self._variants()
        for title, records in self._phase_maps.items():
            self._phase_map(title, records)
        for analysis in self._judged:
            self._details(analysis)
        self._settings(provenance, source)
        self.files["verdict.json"] = narrative.as_json(self._all).encode()
        self.files[PAGE] = ("\n\n".join(self._blocks) + "\n").encode()
        self.files |= canvas.render_all(self._figures)
        return summary

    def _verdict(self) -> list[str]:
        complete = all(grid.complete for grid in self._grids)
        self._blocks.append("# Verdict" if complete else "# Verdict (incomplete)")
        table, said = tables.verdicts(self._judged), []
        for analysis in self._all:
            title, name = analysis.grid.title, None
            if analysis not in self._judged and analysis.grid.complete:
                continue
            if text := follow_up.sweep_file(analysis):
                name = f"{self._slug(title)}-next.toml"
                self.files[name] = text.encode()
            in_full = " ".join(narrative.sentences(analysis, name, name_all=True))
            self._blocks.append(f"**{escape(title)}.** {escape(in_full)}")
            said.append(f"{title}: {' '.join(narrative.sentences(analysis, name))}")
        key = (
            "Brackets are 95% intervals, and percentages the share of bootstrap resamples that "
            "reach the same conclusion. Rows not marked as audited follow the paper's rules."
        )
        self._section(2, "Table 1: diagnostics", key, table)
        return [table.terminal(), key, *said]

    def _across_grids(self) -> None:
        with_evidence = [analysis for analysis in self._judged if analysis.main.evidence]
        if any(analysis.grid.training for analysis in with_evidence):
            remark = "The mean and spread of all crossings, without the dominant-branch rule."
            self._section(2, "Table 2: by operation", remark, tables.operations(with_evidence))
        remark = "Error bars in all figures are one bootstrap standard error."
        self._section(2, "Binder minima and seed distributions", remark)
        self._figure("order", partial(chain.order, with_evidence, self._colours))

    def _is_mapped(self, grid: Grid) -> bool:
        return grid.training is not None and _phase_map_title(grid.training) in self._phase_maps

    def _variants(self) -> None:
        named = [record for record in self._records if record.variant]
        for title, records in _families(named, _variants_title).items():
            name = f"{self._slug(title)}-variants"
            remark = "The plateau is the time from memorising to generalising, or to the end."
            self._section(2, f"Variants of {title}", remark, tables.variants(name, records))
            if any(len(record.curves) for record in records):
                self._figure(name, partial(training.variants, title, records))

    def _phase_map(self, title: str, records: list[TrainingRecord]) -> None:
        rows = pd.concat([record.seeds for record in records if len(record.seeds)])
        for p, own in rows.groupby("p"):
            heading = f"{title} p={p:g}"
            name = f"{self._slug(heading)}-phases"
            self._section(2, f"Phase map of {heading}", f"The values are in `{name}.csv`.")
            self._figure(name, partial(training.phase_map, heading, own))
            self.files |= tables.phases(name, own).files()

    def _details(self, analysis: Analysis) -> None:
        grid, record, slug = analysis.grid, analysis.grid.training, self._slug(analysis.grid.title)
        if not grid.has_values:
            return

        def figure(name: str, draw: Callable[..., Figure]) -> None:
            self._figure(f"{slug}-{name}", partial(draw, analysis, self._colours))

        self._section(2, f"Details of {grid.title}")
        figure("order-parameter", chain.order_parameter)
        if record and len(record.single_seeds):
            draw = partial(training.seeds_in_time, grid.title, record.single_seeds)
            self._figure(f"{slug}-training-curves", draw)
        if record and record.column("fourier") is not None:
            draw = partial(training.fourier, grid.title, record, self._colours)
            self._figure(f"{slug}-fourier", draw)
        if analysis.main.evidence is None:
            return
        self._section(3, "The chain", "", tables.links(f"{slug}-links", analysis))
        figure("binder", chain.binder)
        figure("susceptibility", chain.susceptibility)
        self._section(3, "Order", "", tables.order(f"{slug}-order", analysis))
        if analysis.grokking:
            chains = {f"a {cut.name}": each for cut, each in analysis.cuts.items()}
            chains["all"] = analysis.main
            self._section(3, "Training time", "", tables.chains(f"{slug}-time", "Steps", chains))
            self._table(tables.boundaries(f"{slug}-boundaries", analysis, analysis.grokking))
            figure("time", chain.time_and_grokking)
        for heading, name, others, plot in (
            ("Cutoff robustness", "cutoffs", analysis.cutoffs, chain.cutoffs),
            ("Screening of other observables", "screening", analysis.screened, chain.screening),
        ):
            if chains := {column: each for column, each in others.items() if each.evidence}:
                self._section(3, heading, "", tables.chains(f"{slug}-{name}", "Observable", chains))
                figure(name, plot)
        remark = "These assume a continuous transition, and play no part in the verdict."
        self._section(
            3, "Exploratory exponents", remark, tables.exponents(f"{slug}-exponents", analysis)
        )
        if (found := analysis.exponents) and found.collapse:
            title = f"{grid.title}: exploratory collapse"
            arguments = (
                title,
                found.points,
                found.collapse.parameters.value,
                grid.labels,
                self._colours,
            )
            self._figure(f"{slug}-collapse", partial(chain.collapse, *arguments))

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
        if table:
            self._table(table)
        if text:
            self._blocks.append(text)

    def _table(self, table: Table) -> None:
        self._blocks.append(table.markdown())
        self.files |= table.files()

    def _figure(self, name: str, draw: Callable[[], Figure]) -> None:
        self._blocks.append(f"![{name}]({name}.png)")
        self._figures[name] = draw

    def _slug(self, title: str) -> str:
        """A file name for a title, and never the same one for two."""
        if title not in self._slugs:
            slug = re.sub(r"[^a-z0-9.]+", "-", title.lower()).strip("-.")[:100] or "table"
            taken = slug in self._slugs.values()
            self._slugs[title] = f"{slug}-{len(self._slugs)}" if taken else slug
        return self._slugs[title]


def _phase_map_title(record: TrainingRecord) -> str:
    return " ".join(filter(None, (record.sweep, record.variant, record.operation)))


def _variants_title(record: TrainingRecord) -> str:
    title = f"{record.sweep} {record.operation}"
    return title if record.weight_decay == 1 else f"{title} wd={record.weight_decay:g}"


def _families(
    records: list[TrainingRecord], title_of: Callable[[TrainingRecord], str]
) -> dict[str, list[TrainingRecord]]:
    """The groups that share a title, and have several members and some seeds to compare."""
    groups: dict[str, list[TrainingRecord]] = {}
    for record in records:
        if record.has_outcomes:
            groups.setdefault(title_of(record), []).append(record)
    return {
        title: group
        for title, group in groups.items()
        if len(group) > 1 and any(len(record.seeds) for record in group)
    }
