"""The report's tables, as text."""

import json
from collections.abc import Callable

import pandas as pd

from fss import audit_order, modality, published, tables, training_time
from fss.analysis import Analysis, Chain
from fss.bootstrap import estimate
from fss.document import Table
from fss.grids import Grid
from fss.rules import Rules
from fss.verdicts import RuleSetVerdict, show
from observables.settings import Condition


def verdicts(analyses: list[Analysis]) -> Table:
    """The paper's Table 1, with the audited verdict under it."""
    return _by_grid("table1", analyses, _verdict_column, published.table_1)


def operations(analyses: list[Analysis]) -> Table:
    """The paper's Table 2."""

    def column(analysis: Analysis) -> dict[str, str]:
        paper = analysis.verdict.paper
        return {
            "f_c": show(paper.all_crossings_f_c),
            "Crossing spread": show(paper.all_crossings_spread),
            "ΔAIC": show(paper.delta_aic),
        }

    return _by_grid("table2", analyses, column, published.table_2)


def links(name: str, analysis: Analysis) -> Table:
    rule_sets = {"Paper": analysis.verdict.paper, "Audit": analysis.verdict.audit}
    rows = [
        [rules, link.name, "yes" if link.holds else "no", f"{link.share:.0%}", link.evidence]
        for rules, verdict in rule_sets.items()
        for link in verdict.links
    ]
    return Table(name, ["Rules", "Link", "Holds", "In resamples", "Evidence"], rows)


def order(name: str, analysis: Analysis) -> Table:
    study, rows = analysis.main.study, []
    for curve in study.curves:
        modes = audit_order.modes_of(study, curve)
        cells = curve.series.cells
        values = cells[modes.cell].values
        trimmed = min(modality.trimmed_binder(cell.values, study.rules.trim) for cell in cells)
        rows.append(
            [
                f"{curve.size:g}",
                show(estimate(curve.binder().min(axis=1))),
                f"{trimmed:.3f}",
                f"{curve.controls[modes.cell]:g}",
                str(modality.kde_modes(values)),
                f"{modality.widest_balanced_gap(values, study.rules.gap_balance):.2f}",
                f"{modes.dip:.3f}",
                f"{modes.p_value:.2g}",
                show(estimate(modes.separation)),
            ]
        )
    labels = analysis.grid.labels
    header = [labels.size, "U₄ minimum", "Trimmed", f"Tested at {labels.control}", "KDE modes"]
    return Table(name, [*header, "Gap / SD", "Dip", "Dip p-value", "Separation"], rows)


def chains(name: str, heading: str, labelled: dict[str, Chain]) -> Table:
    """The chain run again on other values."""
    rows = []
    for label, chain in labelled.items():
        paper, study = chain.verdict.paper, chain.study
        midpoint = estimate(training_time.boundary(study)) if study.curves else None
        numbers = (midpoint, paper.f_c, paper.spread, paper.delta_aic, paper.u4_min_limit)
        rows.append([label, *map(show, numbers), paper.transition, chain.verdict.audit.transition])
    header = [heading, "Midpoint", "f_c", "Spread", "ΔAIC", "U₄ minimum", "Paper's rules", "Audit"]
    return Table(name, header, rows)


def boundaries(name: str, analysis: Analysis) -> Table:
    found = training_time.size_boundaries(analysis.main.study, analysis.grok_shares)
    rows = [[f"{b.size:g}", show(b.order_parameter), show(b.grok_share)] for b in found]
    return Table(name, ["p", f"{analysis.grid.labels.value} midpoint", "Half the seeds grok"], rows)


def exponents(name: str, analysis: Analysis) -> Table:
    found = analysis.exponents.estimates if analysis.exponents else []
    rows = [[quantity, show(value), remark] for quantity, value, remark in found]
    return Table(name, ["Exploratory quantity", "Estimate", "Remark"], rows)


def phases(name: str, rows: pd.DataFrame) -> Table:
    cells = tables.by_condition(rows).sort_values(["weight_decay", "fraction"])
    lines = [
        [
            f"{c.weight_decay:g}",
            f"{c.fraction:g}",
            c.phase,
            f"{c.grok_share:.0%}",
            _number(c.grok_step_mean, 0),
        ]
        for c in cells.itertuples()
    ]
    return Table(
        name, ["Weight decay", "f", "Majority", "Share that groks", "Mean grok step"], lines
    )


def variants(name: str, grids: list[Grid]) -> Table:
    """Each variant's seeds at each condition, a column per variant."""
    columns: dict[tuple[float, float, str], dict[str, str]] = {}
    for grid in grids:
        for (p, f), rows in grid.rows.groupby(["size", "control"]):
            rise = rows["htc"] - rows.get("htc_plateau", float("nan"))
            facts = {
                "Seeds that grok": f"{rows['grok_step'].count()} of {len(rows)}",
                "Mean grok step": _number(rows["grok_step"].mean(), 0),
                "Tail HTC, mean ± SD": _spread(rows["htc"]),
                "HTC gain since the plateau": _spread(rise),
            }
            for fact, text in facts.items():
                columns.setdefault((p, f, fact), {})[grid.variant] = text
    names = [grid.variant for grid in grids]
    lines = [
        [f"{p:g}", f"{f:g}", fact, *(texts.get(variant, "unfinished") for variant in names)]
        for (p, f, fact), texts in sorted(columns.items(), key=lambda item: item[0][:2])
    ]
    return Table(name, ["p", "f", "", *names], lines)


def settings(grids: list[Grid]) -> Table:
    known = {f"{grid.sweep} {grid.variant}".strip(): grid.settings or {} for grid in grids}
    rows = []
    for path, assumed in published.ASSUMED.items():
        section, key = path.split(".")
        default = getattr(getattr(Condition, section), key)
        values = [default, *(changed.get(path, default) for changed in known.values())]
        rows.append([path, "assumed" if assumed else "stated", *map(json.dumps, values)])
    return Table("settings", ["Setting", "In the paper", "Protocol", *known], rows)


def rules(chosen: Rules) -> Table:
    rows = [[name, f"{value:g}"] for name, value in vars(chosen).items()]
    return Table("rules", ["Rule (all assumed)", "Value"], rows)


def provenance(attempts: pd.DataFrame) -> Table:
    keys = ["code", "torch", "device", "precision", "compiled", "kernels"]
    rows = [
        [
            *map(str, values),
            str(g["file"].nunique()),
            str(len(g)),
            f"{g['seconds'].sum() / 3600:.3g}",
        ]
        for values, g in attempts.groupby(keys)
    ]
    header = ["Code", "torch", "Device", "Precision", "Compiled", "Kernels"]
    header += ["Conditions", "Attempts", "Hours"]
    return Table("provenance", header, rows)


def _by_grid(
    name: str,
    analyses: list[Analysis],
    ours: Callable[[Analysis], dict[str, str]],
    theirs: Callable[[Grid], dict[str, str] | None],
) -> Table:
    columns = []
    for analysis in analyses:
        columns.append((analysis.grid.title, ours(analysis)))
        if paper := theirs(analysis.grid):
            columns.append((f"{analysis.grid.title} (published)", paper))
    rows = [[key, *(column.get(key, "") for _, column in columns)] for key in columns[0][1]]
    return Table(name, ["", *(title for title, _ in columns)], rows)


def _verdict_column(analysis: Analysis) -> dict[str, str]:
    grid, paper, audit = analysis.grid, analysis.verdict.paper, analysis.verdict.audit
    unknown, (sizes, controls) = show(None), grid.axes
    drift = null = unknown
    if paper.drift:
        drift = "not significant" if paper.drift.low <= 0 <= paper.drift.high else "significant"
    if paper.delta_aic:
        strong = paper.delta_aic.value > analysis.main.study.rules.strong_delta_aic
        null = f"{'strongly ' * strong}disfavoured" if paper.links[2].holds else "not disfavoured"
    limit = paper.u4_min_limit
    tension = paper.transition == "supported" and limit is not None and limit.high < 0
    order = {"continuous": "continuity-leaning", "first-order": "first-order"}.get(
        paper.order, "unresolved, first-order tension" if tension else "unresolved"
    )
    return {
        "Sizes × controls": f"{len(sizes)} × {len(controls)}"
        + ", INCOMPLETE" * (not grid.complete),
        "f_c": show(paper.f_c),
        "Crossing spread": show(paper.spread),
        "Crossing drift": drift,
        "γ/ν": show(paper.gamma_over_nu),
        "ΔAIC": show(paper.delta_aic),
        "U₄ minimum, infinite size": show(limit),
        "Seed bimodality": {True: "present", False: "absent", None: unknown}[paper.bimodal],
        "Transition": _transition(paper),
        "Crossover null": null,
        "Order": _with_share(order, paper.order_share),
        "Audited f_c": show(audit.f_c),
        "Audited transition": _transition(audit),
        "Audited order": _with_share(audit.order, audit.order_share),
    }


def _transition(verdict: RuleSetVerdict) -> str:
    return _with_share(verdict.transition, verdict.transition_share)


def _with_share(text: str, share: float | None) -> str:
    return text if share is None else f"{text} ({share:.0%})"


def _number(value: float, places: int) -> str:
    return "–" if pd.isna(value) else f"{value:.{places}f}"


def _spread(values: pd.Series) -> str:
    return _number(values.mean(), 2) + (f" ± {values.std():.2f}" if values.count() > 1 else "")
