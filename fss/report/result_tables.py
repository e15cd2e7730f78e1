"""The tables of one grid or one family of grids. `name` is always the name of a table's files."""

import math

import pandas as pd

from fss.data import ensembles
from fss.data.training_record import TrainingRecord
from fss.report import published, terms, threshold_words
from fss.report.formats import BLANK, Table
from fss.stats.resampled import Estimate
from fss.verdict.analysis import Analysis
from fss.verdict.chains import Chains
from fss.verdict.phrases import show, show_binder, show_control
from fss.verdict.threshold.slopes import Bound


def threshold(name: str, analysis: Analysis) -> Table:
    """Tabulate the midpoint and the width of each size, at its own last step."""
    measured = analysis.verdict.threshold
    assert measured is not None
    labels = analysis.grid.labels
    header = [labels.size, "Steps", f"Midpoint in {labels.control}", "Width"]
    header += ["Accuracy is halfway up at", "Accuracy's width", "Shift over the last doubling"]
    rows = []
    for size in measured.by_size:
        row = [f"{size.size:g}", f"{size.step:,.10g}" if size.step else ""]
        row += [_midpoint(size.midpoint, size.bound), show(size.width)]
        if size.by_time and measured.width_of == "accuracy":
            last = size.by_time[-1]
            row += [_midpoint(last.midpoint, last.bound), show(last.width)]
        else:
            row += ["", ""]
        rows.append([*row, show(size.time_shift)])
    return Table(name, header, rows).without_unnamed()


def surface(name: str, analysis: Analysis) -> Table:
    """Tabulate the measured rise at each size and doubling of the time."""
    assert analysis.verdict.threshold is not None
    rows = []
    for size in analysis.verdict.threshold.by_size:
        for rise in size.by_time:
            midpoint = _midpoint(rise.midpoint, rise.bound)
            rows.append([f"{size.size:g}", f"{rise.time:.10g}", midpoint, show(rise.width)])
    header = [analysis.grid.labels.size, "Time", "Midpoint", "Width"]
    return Table(name, header, rows, keys=2).without_unnamed()


def brackets(name: str, analysis: Analysis) -> Table:
    """Tabulate each size's bracket at each doubling of the time."""
    grid = analysis.grid
    assert analysis.verdict.hysteresis and grid.histories
    header = [grid.labels.size, grid.histories.time_label or "time", "Lower end", "Upper end"]
    header += ["Gap", "Its change over the last doubling"]
    rows = []
    for size in analysis.verdict.hysteresis.by_size:
        for bracket in size.by_time:
            row = [f"{size.size:g}", f"{bracket.time:.10g}"]
            row += [_end(bracket.lower), _end(bracket.upper), show(bracket.gap)]
            row.append(show(size.gap_change) if bracket is size.by_time[-1] else "")
            rows.append(row)
    return Table(name, header, rows)


def steps(name: str, analysis: Analysis) -> Table:
    """Tabulate each cell's median steps to fit and to generalise.

    A seed that never gets there counts as later than all that do.
    """
    headings = {"fit_step": "Fits", "generalise_step": "Generalises"}
    known = [column for column in headings if column in analysis.times]
    rows = []
    for cell in analysis.times["generalise_step"].itertuples():
        medians = [_step(analysis.times[column]["median"][cell.Index]) for column in known]
        rows.append([f"{cell.size:g}", f"{cell.control:g}", *medians])
    labels = analysis.grid.labels
    return Table(name, [labels.size, labels.control, *(headings[column] for column in known)], rows)


def links(name: str, analysis: Analysis) -> Table:
    """Tabulate the result of every test of both rule sets."""
    rule_sets = {"Audit": analysis.verdict.audit, "Paper": analysis.verdict.paper}
    rows = [
        [rules, link.name, "yes" if link.holds else "no", f"{link.share:.0%}", link.evidence]
        for rules, verdict in rule_sets.items()
        for link in verdict.links
    ]
    return Table(name, ["Rules", "Link", "Holds", "Share of resamples", "Evidence"], rows)


def order(name: str, analysis: Analysis) -> Table:
    """Tabulate each size's measures of whether its samples split into two groups."""
    labels = analysis.grid.labels
    header = [labels.size, "U₄ minimum", "Trimmed", f"Tested at {labels.control}", "Modes"]
    header += ["Gap / SD", "Dip", "Chance of the dip", "Separation"]
    rows = [
        [
            f"{details.size:g}",
            show(details.binder_minimum),
            f"{details.trimmed_minimum:.3f}",
            f"{details.control:g}",
            str(details.kde_modes),
            f"{details.gap:.2f}",
            f"{details.dip.statistic:.3f}",
            f"{details.dip.p_value:.2g}",
            show(details.separation),
        ]
        for details in analysis.order
    ]
    return Table(name, header, rows)


def exponents(name: str, analysis: Analysis) -> Table:
    """Tabulate the exploratory exponents, each with what it rests on."""
    quantities = analysis.exponents.quantities if analysis.exponents else []
    rows = [[quantity.name, show(quantity.estimate), quantity.remark] for quantity in quantities]
    return Table(name, ["Exploratory quantity", "Estimate", "Remark"], rows)


def earlier_ends(name: str, analysis: Analysis) -> Table:
    """Tabulate both verdicts, had training ended earlier."""
    by_share = {f"a {cut.name}": chains for cut, chains in analysis.cuts.items()}
    return _verdicts(name, "Steps", by_share | {"all": analysis.main})


def cutoffs(name: str, analysis: Analysis) -> Table:
    """Tabulate both verdicts on HTC with other numbers of directions in its head."""
    return _verdicts(name, "Observable", analysis.cutoffs)


def screening(name: str, analysis: Analysis) -> Table:
    """Tabulate both verdicts on each of the other observables."""
    return _verdicts(name, "Observable", analysis.screened)


def phases(name: str, seeds: pd.DataFrame) -> Table:
    """Tabulate a phase map, from rows of a seed table."""
    header = ["Weight decay", "f", "Most seeds", "Share of seeds that grok", "Median grok step"]
    cells = ensembles.by_condition(seeds).sort_values(["weight_decay", "fraction"])
    rows = [
        [
            f"{cell.weight_decay:g}",
            f"{cell.fraction:g}",
            terms.PHASES.get(cell.phase, cell.phase),
            f"{cell.grok_share:.0%}",
            _step(cell.grok_step_median),
        ]
        for cell in cells.itertuples()
    ]
    return Table(name, header, rows)


def variants(name: str, records: list[TrainingRecord]) -> Table:
    """Tabulate what the seeds do at each prime and fraction, with a column for each variant."""
    by_row: dict[tuple[float, float, str], dict[str, str]] = {}
    for record in records:
        for cell in ensembles.outcomes(record.seeds, record.generalise_steps).itertuples():
            facts = {
                "Seeds that generalise": f"{cell.generalised} of {cell.seeds}",
                "Median step to generalise": _step(cell.generalise_step),
                "Final HTC, mean ± SD": _spread(cell.htc_mean, cell.htc_std),
                "HTC gain since the plateau": _spread(cell.gain_mean, cell.gain_std),
            }
            for fact, text in facts.items():
                by_row.setdefault((cell.p, cell.fraction, fact), {})[record.variant] = text
    names = [record.variant for record in records]
    rows = []
    # The sort is stable, so a cell's facts keep their order.
    for prime, fraction, fact in sorted(by_row, key=lambda row: row[:2]):
        by_variant = by_row[prime, fraction, fact]
        texts = [by_variant.get(variant, "unfinished") for variant in names]
        rows.append([f"{prime:g}", f"{fraction:g}", fact, *texts])
    return Table(name, ["p", "f", "", *names], rows, keys=3)


def _verdicts(name: str, heading: str, labelled: dict[str, Chains]) -> Table:
    """Tabulate both verdicts on other values of a grid. `heading` stands over their labels."""
    header = [heading, "Audit", "Paper's rules", "Value is halfway up at", published.CROSSING]
    header += ["Spread", "ΔAIC", "U₄ minimum"]
    rows = []
    for label, chains in labelled.items():
        paper = chains.verdict.paper
        audit = chains.verdict.audit
        misses = " (misses grokking)" if audit.misses_grokking else ""
        row = [label, audit.transition + misses, paper.transition, show(chains.boundary)]
        row += [show(paper.f_c), show(paper.spread), show(paper.delta_aic)]
        rows.append([*row, show_binder(paper.u4_min_limit)])
    return Table(name, header, rows)


def _midpoint(midpoint: Estimate | None, bound: Bound | None) -> str:
    return show_control(midpoint) if midpoint else threshold_words.show_bound(bound)


def _end(end: Estimate | None) -> str:
    return show_control(end) if end else "outside the grid"


def _step(step: float) -> str:
    return f"{step:,.0f}" if pd.notna(step) and math.isfinite(step) else "not reached"


def _spread(mean: float, deviation: float) -> str:
    if pd.isna(mean):
        return BLANK
    return f"{mean:.2f}" if pd.isna(deviation) else f"{mean:.2f} ± {deviation:.2f}"
