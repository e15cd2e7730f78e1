"""The report's tables of results. A parameter `name` is the name of a table's files."""

import math
from collections.abc import Callable

import pandas as pd

from fss.data import ensembles
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.report import narrative, published, threshold_words
from fss.report.formats import Table
from fss.stats.resampled import Estimate
from fss.verdict.analysis import Analysis
from fss.verdict.chains import Chains
from fss.verdict.conclusions import RuleSetVerdict
from fss.verdict.phrases import UNKNOWN, show, show_binder, show_control
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Bound, Span, Threshold
from observables.experiment import protocols

WORDING = {
    "f_c": "Binder crossing f_c",
    "Audited f_c": "Audited critical point",
    "Transition": "Transition, by the paper's rules",
    "Order": "Order, by the paper's rules",
    "Midpoint": "Value is halfway up at",
    "Accuracy's midpoint": "Accuracy is halfway up at",
}
"""With these headings, a midpoint is always the threshold's, and f_c the dominant crossing."""
OF_ALL_CROSSINGS = {"f_c": "Mean of all crossings", "Crossing spread": "Spread of all crossings"}


def verdicts(analyses: list[Analysis]) -> Table:
    """Tabulate each grid's audited verdict, and under it the rows of the paper's Table 1."""
    return _by_grid("table1", analyses, _verdict_column, published.table_1, WORDING)


def findings(has_tests: dict[Analysis, bool]) -> Table:
    """Tabulate those rows of `verdicts` that say something, for the report and the terminal.

    `has_tests` tells for each grid whether the tests of its judged value are worth showing. The
    numbers of the paper's tests are shown only under its protocol.
    """

    def column(analysis: Analysis) -> dict[str, str]:
        record = analysis.grid.training
        left_out = set()
        if analysis.verdict.audit.transition != "supported":
            left_out.add("Audited order")
        if not narrative.threshold_leads(analysis):
            left_out.update(_threshold_rows(analysis))
        if not has_tests[analysis]:
            left_out.update(paper_rows(analysis))
        elif not (record and record.protocol == protocols.PAPER):
            left_out.update(paper_rows(analysis).keys() - {"Transition"})
        rows = _verdict_column(analysis)
        return {name: "–" if name in left_out else text for name, text in rows.items()}

    return _by_grid("table1", list(has_tests), column, published.table_1, WORDING).pruned()


def of_papers_tests(name: str, analysis: Analysis) -> Table:
    rows = [list(row) for row in paper_rows(analysis).items()]
    return Table(name, ["", analysis.grid.title], rows, WORDING)


def operations(analyses: list[Analysis]) -> Table:
    """Tabulate each grid's values of the quantities in the paper's Table 2."""
    return _by_grid("table2", analyses, all_crossings_rows, published.table_2, OF_ALL_CROSSINGS)


def all_crossings_rows(analysis: Analysis) -> dict[str, str]:
    """Return one grid's column of Table 2, by the rows' headings."""
    paper = analysis.verdict.paper
    return {
        "f_c": show(paper.all_crossings_f_c),
        "Crossing spread": show(paper.all_crossings_spread),
        "ΔAIC": show(paper.delta_aic),
    }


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
    rows = [
        [
            f"{each.size:g}",
            show(each.binder_minimum),
            f"{each.trimmed_minimum:.3f}",
            f"{each.control:g}",
            str(each.kde_modes),
            f"{each.gap:.2f}",
            f"{each.dip.statistic:.3f}",
            f"{each.dip.p_value:.2g}",
            show(each.separation),
        ]
        for each in analysis.order
    ]
    labels = analysis.grid.labels
    header = [labels.size, "U₄ minimum", "Trimmed", f"Tested at {labels.control}", "Modes"]
    return Table(name, [*header, "Gap / SD", "Dip", "Chance of the dip", "Separation"], rows)


def chains(name: str, heading: str, labelled: dict[str, Chains]) -> Table:
    """Tabulate both verdicts on other values of a grid. `heading` stands over their labels."""
    rows = []
    for label, chain in labelled.items():
        paper = chain.verdict.paper
        numbers = (chain.boundary, paper.f_c, paper.spread, paper.delta_aic)
        audit = chain.verdict.audit
        misses = " (misses grokking)" if audit.misses_grokking else ""
        shown = [*map(show, numbers), show_binder(paper.u4_min_limit)]
        rows.append([label, audit.transition + misses, paper.transition, *shown])
    header = [heading, "Audit", "Paper's rules", "Midpoint", "f_c", "Spread", "ΔAIC", "U₄ minimum"]
    return Table(name, header, rows, WORDING)


def threshold(name: str, analysis: Analysis, measured: Threshold) -> Table:
    """Tabulate the midpoint and the width of each size, at its own last step."""
    labels = analysis.grid.labels
    header = [labels.size, "Steps", f"Midpoint in {labels.control}", "Width"]
    header += ["Accuracy's midpoint", "Accuracy's width", "Shift over the last doubling"]
    rows = []
    for size in measured.by_size:
        last = size.by_time[-1] if size.by_time and measured.width_of == "accuracy" else None
        row = [f"{size.size:g}", f"{size.step:,.10g}" if size.step else ""]
        row += [_midpoint(size.midpoint, size.bound), show(size.width)]
        row += [_midpoint(last.midpoint, last.bound), show(last.width)] if last else ["", ""]
        rows.append([*row, show(size.time_shift)])
    return Table(name, header, rows, WORDING)


def surface(name: str, analysis: Analysis, measured: Threshold) -> Table:
    """Tabulate the measured rise at each size and doubling."""
    rows = [
        [f"{size.size:g}", f"{x.time:.10g}", _midpoint(x.midpoint, x.bound), show(x.width)]
        for size in measured.by_size
        for x in size.by_time
    ]
    return Table(name, [analysis.grid.labels.size, "Time", "Midpoint", "Width"], rows, keys=2)


def _midpoint(midpoint: Estimate | None, bound: Bound | None) -> str:
    return show_control(midpoint) if midpoint else threshold_words.show_bound(bound)


def brackets(name: str, grid: Grid, measured: Hysteresis) -> Table:
    """Tabulate each size's bracket at each doubling of the time."""
    time = grid.histories.time_label if grid.histories else None
    header = [grid.labels.size, time or "time", "Lower end", "Upper end", "Gap"]
    rows = []
    for size in measured.by_size:
        for x in size.by_time:
            ends = (show_control(end) if end else "outside the grid" for end in (x.lower, x.upper))
            rows.append([f"{size.size:g}", f"{x.time:.10g}", *ends, show(x.gap), ""])
        rows[-1][-1] = show(size.gap_change)
    return Table(name, [*header, "Its change over the last doubling"], rows)


def times(name: str, analysis: Analysis) -> Table:
    """Tabulate each cell's median steps to fit and to generalise.

    A seed that never gets there counts as later than all that do.
    """
    headings = {"fit_step": "Fits", "generalise_step": "Generalises"}
    known = {text: analysis.times[key] for key, text in headings.items() if key in analysis.times}
    cells = analysis.times["generalise_step"]
    rows = [
        [
            f"{cell.size:g}",
            f"{cell.control:g}",
            *(_step(x["median"][cell.Index]) for x in known.values()),
        ]
        for cell in cells.itertuples()
    ]
    return Table(name, [analysis.grid.labels.size, analysis.grid.labels.control, *known], rows)


def exponents(name: str, analysis: Analysis) -> Table:
    """Tabulate the exploratory exponents, each with what it rests on."""
    quantities = analysis.exponents.quantities if analysis.exponents else []
    rows = [[x.name, show(x.estimate), x.remark] for x in quantities]
    return Table(name, ["Exploratory quantity", "Estimate", "Remark"], rows)


def phases(name: str, rows: pd.DataFrame, names: dict[str, str]) -> Table:
    """Tabulate a phase map from rows of a seed table. `names` has the words for each phase."""
    cells = ensembles.by_condition(rows).sort_values(["weight_decay", "fraction"])
    lines = [
        [
            f"{c.weight_decay:g}",
            f"{c.fraction:g}",
            names.get(c.phase, c.phase),
            f"{c.grok_share:.0%}",
            _step(c.grok_step_median),
        ]
        for c in cells.itertuples()
    ]
    return Table(
        name,
        ["Weight decay", "f", "Most seeds", "Share of seeds that grok", "Median grok step"],
        lines,
    )


def variants(name: str, records: list[TrainingRecord]) -> Table:
    """Tabulate what the seeds do at each prime and fraction, with a column for each variant."""
    cells: dict[tuple[float, float], dict[str, dict[str, str]]] = {}
    for record in records:
        for each in ensembles.outcomes(record.seeds, record.generalise_steps).itertuples():
            facts = {
                "Seeds that generalise": f"{each.generalised} of {each.seeds}",
                "Median step to generalise": _step(each.generalise_step),
                "Final HTC, mean ± SD": _spread(each.htc_mean, each.htc_std),
                "HTC gain since the plateau": _spread(each.gain_mean, each.gain_std),
            }
            own = cells.setdefault((each.p, each.fraction), {})
            for fact, text in facts.items():
                own.setdefault(fact, {})[record.variant] = text
    names = [record.variant for record in records]
    lines = [
        [f"{p:g}", f"{f:g}", fact, *(texts.get(variant, "unfinished") for variant in names)]
        for p, f in sorted(cells)
        for fact, texts in cells[p, f].items()
    ]
    return Table(name, ["p", "f", "", *names], lines, keys=3)


def _by_grid(
    name: str,
    analyses: list[Analysis],
    ours: Callable[[Analysis], dict[str, str]],
    theirs: Callable[[Grid], dict[str, str] | None],
    wording: dict[str, str],
) -> Table:
    """Make a table with a column for each grid, followed by the paper's own where it has one."""
    titles, columns = [], []
    for analysis in analyses:
        titles.append(analysis.grid.title)
        columns.append(ours(analysis))
        if paper := theirs(analysis.grid):
            titles.append(f"{analysis.grid.title} (published)")
            columns.append(paper)
    keys = dict.fromkeys(key for column in columns for key in column)
    rows = [[key, *(column.get(key, "") for column in columns)] for key in keys]
    return Table(name, ["", *titles], rows, wording)


def _shape(grid: Grid) -> str:
    """Write the grid's shape as sizes × controls, with a range if the sizes differ in controls."""
    counts = grid.rows.groupby("size")["control"].nunique()
    if not grid.complete or counts.empty:
        return f"{len(grid.sizes)} × {len(grid.controls)}"
    fewest, most = counts.min(), counts.max()
    return f"{len(counts)} × {most}" if fewest == most else f"{len(counts)} × {fewest} to {most}"


def _verdict_column(analysis: Analysis) -> dict[str, str]:
    """Return one grid's column of Table 1, by the rows' headings."""
    grid = analysis.grid
    audit = analysis.verdict.audit
    dependence = analysis.verdict.dependence
    return {
        "Sizes × controls": _shape(grid) if grid.complete else f"{_shape(grid)}, INCOMPLETE",
        **_threshold_rows(analysis),
        "Judged value": grid.labels.value,
        "Its change across the grid": show(dependence.change if dependence else None),
        "P, by permutation": f"{dependence.p_value:.2g}" if dependence else UNKNOWN,
        "Audited transition": _transition(audit),
        "Audited order": _with_share(audit.order, audit.order_share),
        "Audited f_c": show_control(audit.f_c),
        **paper_rows(analysis),
    }


def paper_rows(analysis: Analysis) -> dict[str, str]:
    """Return one grid's values of the rows of the paper's Table 1."""
    paper, drift, null = analysis.verdict.paper, UNKNOWN, UNKNOWN
    if paper.drift:
        drift = "not significant" if paper.drift.low <= 0 <= paper.drift.high else "significant"
    if paper.delta_aic:
        if not paper.link("Not a crossover").holds:
            null = "not disfavoured"
        elif paper.delta_aic.value > analysis.main.study.rules.strong_delta_aic:
            null = "strongly disfavoured"
        else:
            null = "disfavoured"
    limit = paper.u4_min_limit
    tension = paper.transition == "supported" and limit is not None and limit.high < 0
    order = {"continuous": "continuity-leaning", "first-order": "first-order"}.get(
        paper.order, "unresolved, first-order tension" if tension else "unresolved"
    )
    return {
        "f_c": show_control(paper.f_c),
        "Crossing spread": show(paper.spread),
        "Crossing drift": drift,
        "γ/ν": show(paper.gamma_over_nu),
        "ΔAIC": show(paper.delta_aic),
        "U₄ minimum, infinite size": show_binder(limit),
        "Seed bimodality": {True: "present", False: "absent", None: UNKNOWN}[paper.bimodal],
        "Transition": _transition(paper),
        "Crossover null": null,
        "Order": _with_share(order, paper.order_share),
    }


def _threshold_rows(analysis: Analysis) -> dict[str, str]:
    if analysis.measured is None:
        return {}
    threshold = analysis.measured.threshold

    def over(exponent: Estimate | None, sizes: Span | None) -> str:
        return f"{show(exponent)}, {sizes[0]:g} to {sizes[1]:g}" if exponent and sizes else UNKNOWN

    rows = {
        "Sizes compared at step": f"{threshold.step:,.10g}" if threshold.step else UNKNOWN,
        "Width's power of size": over(threshold.width_exponent, threshold.width_sizes),
        "The same, in distinct pairs": show(threshold.width_exponent_in_pairs),
    }
    for name, half in zip(("lower", "upper"), threshold.ranges, strict=False):
        rows[f"Width's power, {name} half"] = over(half.width_exponent, half.width_sizes)
    rows["Width's power of steps"] = show(threshold.width_time_exponent)
    rows["Midpoint's power of size"] = over(threshold.midpoint_exponent, threshold.sizes)
    rows["Midpoint's shift, last doubling"] = threshold_words.show_shift(
        threshold.time_shift, analysis.measured.surface.axis
    )
    if hysteresis := analysis.verdict.hysteresis:
        rows["Gap's power of size"] = over(hysteresis.size_exponent, hysteresis.sizes)
        rows["Gap's power of steps"] = show(hysteresis.time_exponent)
    return rows


def _step(step: float) -> str:
    return f"{step:,.0f}" if pd.notna(step) and math.isfinite(step) else "not reached"


def _transition(verdict: RuleSetVerdict) -> str:
    return _with_share(verdict.transition, verdict.transition_share)


def _with_share(text: str, share: float | None) -> str:
    return text if share is None else f"{text}, in {share:.0%} of resamples"


def _number(value: float, places: int) -> str:
    return "–" if pd.isna(value) else f"{value:.{places}f}"


def _spread(mean: float, deviation: float) -> str:
    return _number(mean, 2) if pd.isna(deviation) else f"{mean:.2f} ± {deviation:.2f}"
