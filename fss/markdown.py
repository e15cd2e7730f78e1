"""Putting the report together: `report.md`, with its tables and figures beside it."""

import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fss import follow_up, narrative
from fss import report_tables as tables
from fss.analysis import CUTOFFS, SCREENED, Analysis
from fss.document import Table, escape
from fss.figures import canvas, chain, training
from fss.grids import Grid
from observables import atomic, command

_MOST_PROCESSES = 4


class Report:
    """`root` holds the grids' condition files, if they come from sweeps."""

    def __init__(self, analyses: list[Analysis], folder: Path, root: Path | None) -> None:
        self._all, self._folder, self._root = analyses, folder, root
        self._grids = [analysis.grid for analysis in analyses]
        self._phase_maps = _phase_maps(self._grids)
        # The weight decays of a phase map have one size each, and no verdict worth a column.
        mapped = {grid.title for grids in self._phase_maps.values() for grid in grids}
        judged = [a for a in analyses if a.grid.title not in mapped or len(a.grid.axes[0]) > 1]
        self._judged = judged or analyses
        self._colours = canvas.colours_of(size for grid in self._grids for size in grid.axes[0])
        self._blocks: list[str] = []
        self._figures: dict[str, Callable[[], Figure]] = {}
        self._slugs: dict[str, str] = {}

    def write(self, provenance: pd.DataFrame, source: str) -> list[str]:
        """Write everything. Returns the verdict table and its paragraphs, for the terminal."""
        summary = self._verdict()
        if any(analysis.main.evidence for analysis in self._judged):
            self._across_grids()
        self._variants()
        for title, grids in self._phase_maps.items():
            self._phase_map(title, grids)
        for analysis in self._judged:
            self._details(analysis)
        self._settings(provenance, source)
        atomic.replace(self._folder / "verdict.json", narrative.as_json(self._all))
        atomic.replace(self._folder / "report.md", "\n\n".join(self._blocks) + "\n")
        _draw_all(self._figures, self._folder)
        return summary

    def _verdict(self) -> list[str]:
        incomplete = not all(grid.complete for grid in self._grids)
        self._blocks.append("# Verdict" + " (incomplete)" * incomplete)
        table, said = tables.verdicts(self._judged), []
        for analysis in self._all:
            title, name = analysis.grid.title, None
            if analysis not in self._judged and analysis.grid.complete:
                continue
            if text := follow_up.sweep_file(analysis):
                atomic.replace(self._folder / (name := f"{self._slug(title)}-next.toml"), text)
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
        if with_evidence[0].grid.operation:
            remark = "The mean and spread of all crossings, without the dominant-branch rule."
            self._section(2, "Table 2: by operation", remark, tables.operations(with_evidence))
        remark = "Error bars in all figures are one bootstrap standard error."
        self._section(2, "Binder minima and seed distributions", remark)
        self._figure("order", partial(chain.order, with_evidence, self._colours))

    def _variants(self) -> None:
        groups: dict[tuple[str, str | None, float], list[Grid]] = {}
        for grid in self._grids:
            if grid.variant and "grok_step" in grid.rows:
                groups.setdefault((grid.sweep, grid.operation, grid.weight_decay), []).append(grid)
        for (sweep, operation, decay), grids in groups.items():
            if len(grids) > 1 and any(len(grid.rows) for grid in grids):
                title = f"{sweep} {operation}" + f" wd={decay:g}" * (decay != 1)
                name = f"{self._slug(title)}-variants"
                remark = "The plateau is the time from memorising to generalising, or to the end."
                self._section(2, f"Variants of {title}", remark, tables.variants(name, grids))
                if any(len(grid.curves) for grid in grids):
                    self._figure(name, partial(training.variants, title, grids))

    def _phase_map(self, title: str, grids: list[Grid]) -> None:
        rows = pd.concat([grid.rows for grid in grids if len(grid.rows)])
        for p, own in rows.groupby("p"):
            heading = f"{title} p={p:g}"
            name = f"{self._slug(heading)}-phases"
            self._section(2, f"Phase map of {heading}", f"The values are in `{name}.csv`.")
            self._figure(name, partial(training.phase_map, heading, own))
            tables.phases(name, own).save(self._folder)

    def _details(self, analysis: Analysis) -> None:
        grid, others, slug = analysis.grid, analysis.others, self._slug(analysis.grid.title)
        if not grid.has("value"):
            return

        def figure(name: str, draw: Callable[..., Figure]) -> None:
            self._figure(f"{slug}-{name}", partial(draw, analysis, self._colours))

        self._section(2, f"Details of {grid.title}")
        figure("order-parameter", chain.order_parameter)
        if self._root:
            self._figure(
                f"{slug}-training-curves", partial(training.seeds_in_time, grid, self._root)
            )
        if grid.has("fourier"):
            self._figure(f"{slug}-fourier", partial(training.fourier, grid, self._colours))
        if analysis.main.evidence is None:
            return
        self._section(3, "The chain", "", tables.links(f"{slug}-links", analysis))
        figure("binder", chain.binder)
        figure("susceptibility", chain.susceptibility)
        self._section(3, "Order", "", tables.order(f"{slug}-order", analysis))
        if analysis.grok_shares:
            cuts = {"a quarter": "htc_quarter", "a half": "htc_half"}
            chains = {k: others[c] for k, c in cuts.items() if c in others} | {"all": analysis.main}
            self._section(3, "Training time", "", tables.chains(f"{slug}-time", "Steps", chains))
            self._table(tables.boundaries(f"{slug}-boundaries", analysis))
            figure("time", chain.time_and_grokking)
        for heading, name, columns, draw in (
            ("Cutoff robustness", "cutoffs", CUTOFFS, chain.cutoffs),
            ("Screening of other observables", "screening", SCREENED, chain.screening),
        ):
            if chains := {c: others[c] for c in columns if c in others and others[c].evidence}:
                self._section(3, heading, "", tables.chains(f"{slug}-{name}", "Observable", chains))
                figure(name, draw)
        remark = "These assume a continuous transition, and play no part in the verdict."
        self._section(
            3, "Exploratory exponents", remark, tables.exponents(f"{slug}-exponents", analysis)
        )
        if (found := analysis.exponents) and found.collapse:
            title = f"{grid.title}: exploratory collapse"
            arguments = (
                title,
                found.points,
                found.collapse.parameters[0],
                grid.labels,
                self._colours,
            )
            self._figure(f"{slug}-collapse", partial(chain.collapse, *arguments))

    def _settings(self, provenance: pd.DataFrame, source: str) -> None:
        study = self._all[0].main.study
        chi = "seeds" if study.dimension is None else f"size^{study.dimension:g}"
        self._section(2, "Settings", f"The susceptibility χ is {chi} × the variance.")
        if known := [grid for grid in self._grids if grid.settings is not None]:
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
        table.save(self._folder)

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


def _phase_maps(grids: list[Grid]) -> dict[str, list[Grid]]:
    groups: dict[str, list[Grid]] = {}
    for grid in grids:
        if "grok_step" in grid.rows:
            title = " ".join(filter(None, (grid.sweep, grid.variant, grid.operation)))
            groups.setdefault(title, []).append(grid)
    return {t: g for t, g in groups.items() if len(g) > 1 and any(len(grid.rows) for grid in g)}


_to_draw: dict[str, Callable[[], Figure]] = {}


def _draw_all(figures: dict[str, Callable[[], Figure]], folder: Path) -> None:
    """Drawing is most of a report's time. Forked workers see `_to_draw` without a copy."""
    _to_draw.update(figures)
    workers = min(_MOST_PROCESSES, command.usable_cores())
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(_draw, folder), figures))
    _to_draw.clear()


def _draw(folder: Path, name: str) -> None:
    canvas.save(_to_draw[name](), folder, name)
