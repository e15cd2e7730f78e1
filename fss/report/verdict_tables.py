"""The tables that set whole verdicts side by side, and beside the paper's published values."""

import json
from collections.abc import Callable

from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.report import narrative, published, threshold_words
from fss.report.formats import BLANK, Table
from fss.stats.resampled import Estimate
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import PaperVerdict, RuleSetVerdict
from fss.verdict.phrases import UNKNOWN, show, show_binder, show_control
from fss.verdict.threshold.slopes import Span
from observables.experiment import protocols
from observables.experiment.settings import default_of

Column = dict[str, str]
"""The texts in one column of a table, by the headings of their rows."""
Run = dict[str, Analysis]
"""The grids that one sweep trained in one variant, by their operation."""

_SEEDS = "Seeds in a condition"
_FINISHED = "Finished"


def table_1(analyses: list[Analysis]) -> Table:
    """Tabulate each grid's audited verdict, and under it the rows of the paper's Table 1."""
    return _by_grid("table1", analyses, _whole_verdict, published.table_1)


def table_1_in_brief(analyses: list[Analysis]) -> Table:
    """Tabulate those rows of Table 1 that say something, for the report and the terminal."""
    return _by_grid("table1", analyses, _brief_verdict, published.table_1).pruned()


def shows_papers_numbers(analysis: Analysis) -> bool:
    """Tell whether Table 1 in brief has the paper's numbers. It has only under its protocol."""
    record = analysis.grid.training
    if record is None or record.protocol != protocols.PAPER:
        return False
    return narrative.has_tests_to_show(analysis)


def table_2(analyses: list[Analysis]) -> Table:
    """Tabulate each grid's values of the quantities in the paper's Table 2."""
    return _by_grid("table2", analyses, _all_crossings_rows, published.table_2)


def papers_tests(name: str, analysis: Analysis) -> Table:
    """Tabulate one grid's values of the rows of the paper's Table 1."""
    rows = [[heading, text] for heading, text in _paper_rows(analysis).items()]
    return Table(name, ["", analysis.grid.title], rows)


def beside_published(analyses: list[Analysis]) -> list[Table]:
    """Return a table for each of the paper's grids that was run, with a column for each run."""
    runs_by_grid: dict[str, dict[str, Run]] = {name: {} for name in published.GRIDS}
    for analysis in analyses:
        grid = analysis.grid
        record = grid.training
        if record and (published.table_1(grid) or published.table_2(grid)):
            title = " ".join(filter(None, (record.sweep, record.variant, record.scan)))
            runs = runs_by_grid[str(published.grid_of(grid))]
            runs.setdefault(title, {})[record.operation] = analysis
    return [_runs_of_grid(name, runs) for name, runs in runs_by_grid.items() if runs]


def _by_grid(
    name: str,
    analyses: list[Analysis],
    ours: Callable[[Analysis], Column],
    theirs: Callable[[Grid], Column | None],
) -> Table:
    """Make a table with a column for each grid, followed by the paper's own where it has one."""
    titles = []
    columns = []
    for analysis in analyses:
        titles.append(analysis.grid.title)
        columns.append(ours(analysis))
        if paper := theirs(analysis.grid):
            titles.append(f"{analysis.grid.title} (published)")
            columns.append(paper)
    headings = dict.fromkeys(heading for column in columns for heading in column)
    rows = [[heading, *(column.get(heading, "") for column in columns)] for heading in headings]
    return Table(name, ["", *titles], rows)


# One grid's column.


def _whole_verdict(analysis: Analysis) -> Column:
    grid = analysis.grid
    audit = analysis.verdict.audit
    dependence = analysis.verdict.dependence
    return {
        "Sizes × controls": _shape(grid),
        **_threshold_rows(analysis),
        "Judged value": grid.labels.value,
        "Its change across the grid": show(dependence.change if dependence else None),
        "P, by permutation": f"{dependence.p_value:.2g}" if dependence else UNKNOWN,
        "Audited transition": _transition(audit),
        "Audited order": _with_share(audit.order, audit.order_share),
        "Audited critical point": show_control(audit.f_c),
        **_paper_rows(analysis),
    }


def _brief_verdict(analysis: Analysis) -> Column:
    left_out = set()
    if analysis.verdict.audit.transition != "supported":
        left_out.add("Audited order")
    if not narrative.threshold_leads(analysis):
        left_out.update(_threshold_rows(analysis))
    if not shows_papers_numbers(analysis):
        left_out.update(_paper_rows(analysis))
    if narrative.has_tests_to_show(analysis):
        left_out.discard(published.TRANSITION)
    return _whole_verdict(analysis) | dict.fromkeys(left_out, BLANK)


def _shape(grid: Grid) -> str:
    """Write the grid's shape as sizes × controls, with a range if the sizes differ in controls."""
    planned = f"{len(grid.sizes)} × {len(grid.controls)}"
    if not grid.complete:
        return f"{planned}, INCOMPLETE"
    counts = grid.rows.groupby("size")["control"].nunique()
    if counts.empty:
        return planned
    if counts.min() == counts.max():
        return f"{len(counts)} × {counts.max()}"
    return f"{len(counts)} × {counts.min()} to {counts.max()}"


def _threshold_rows(analysis: Analysis) -> Column:
    if analysis.measured is None:
        return {}
    threshold = analysis.measured.threshold
    rows = {
        "Sizes compared at step": f"{threshold.step:,.10g}" if threshold.step else UNKNOWN,
        "Width's power of size": _power(threshold.width_exponent, threshold.width_sizes),
        "The same, in distinct pairs": show(threshold.width_exponent_in_pairs),
    }
    for name, half in zip(("lower", "upper"), threshold.ranges, strict=False):
        rows[f"Width's power, {name} half"] = _power(half.width_exponent, half.width_sizes)
    rows["Width's power of steps"] = show(threshold.width_time_exponent)
    rows["Midpoint's power of size"] = _power(threshold.midpoint_exponent, threshold.sizes)
    rows["Midpoint's shift, last doubling"] = threshold_words.show_shift(
        threshold.time_shift, analysis.measured.surface.axis
    )
    if hysteresis := analysis.verdict.hysteresis:
        rows["Gap's power of size"] = _power(hysteresis.size_exponent, hysteresis.sizes)
        rows["Gap's power of steps"] = show(hysteresis.time_exponent)
    return rows


def _power(exponent: Estimate | None, sizes: Span | None) -> str:
    """Write a power of size, with the sizes over which it was measured."""
    return f"{show(exponent)}, {sizes[0]:g} to {sizes[1]:g}" if exponent and sizes else UNKNOWN


def _paper_rows(analysis: Analysis) -> Column:
    """Return the rows of the paper's Table 1, in its own words."""
    paper = analysis.verdict.paper
    return {
        published.CROSSING: show_control(paper.f_c),
        "Crossing spread": show(paper.spread),
        "Crossing drift": _significance(paper.drift),
        "γ/ν": show(paper.gamma_over_nu),
        "ΔAIC": show(paper.delta_aic),
        "U₄ minimum, infinite size": show_binder(paper.u4_min_limit),
        "Seed bimodality": {True: "present", False: "absent", None: UNKNOWN}[paper.bimodal],
        published.TRANSITION: _transition(paper),
        "Crossover null": _crossover_null(paper, analysis.main.study.rules.strong_delta_aic),
        published.ORDER: _with_share(_order(paper), paper.order_share),
    }


def _all_crossings_rows(analysis: Analysis) -> Column:
    """Return the rows of the paper's Table 2."""
    paper = analysis.verdict.paper
    return {
        published.MEAN_OF_ALL: show(paper.all_crossings_f_c),
        published.SPREAD_OF_ALL: show(paper.all_crossings_spread),
        "ΔAIC": show(paper.delta_aic),
    }


def _significance(estimate: Estimate | None) -> str:
    if estimate is None:
        return UNKNOWN
    return "significant" if threshold_words.sign_of(estimate) else "not significant"


def _crossover_null(paper: PaperVerdict, strong_delta_aic: float) -> str:
    if paper.delta_aic is None:
        return UNKNOWN
    if not paper.link("Not a crossover").holds:
        return "not disfavoured"
    return "strongly disfavoured" if paper.delta_aic.value > strong_delta_aic else "disfavoured"


def _order(paper: PaperVerdict) -> str:
    if paper.order == "continuous":
        return "continuity-leaning"
    is_limit_negative = threshold_words.sign_of(paper.u4_min_limit) < 0
    if paper.order == "unresolved" and paper.transition == "supported" and is_limit_negative:
        return "unresolved, first-order tension"
    return paper.order


def _transition(verdict: RuleSetVerdict) -> str:
    return _with_share(verdict.transition, verdict.transition_share)


def _with_share(text: str, share: float | None) -> str:
    return text if share is None else f"{text}, in {share:.0%} of resamples"


# The runs of one of the paper's grids.


def _runs_of_grid(grid_name: str, runs: dict[str, Run]) -> Table:
    """Tabulate what tells the runs apart, and under that the rows of the paper's tables."""
    # A run with the default settings comes first.
    titles = sorted(runs, key=lambda title: bool(_record(runs[title]).settings))
    changed = sorted({path for run in runs.values() for path in _record(run).settings or {}})
    theirs = dict.fromkeys(changed, "not stated")
    theirs[_SEEDS] = str(published.SEEDS)
    theirs[_FINISHED] = ""
    theirs |= published.TABLE_1[grid_name]
    if grid_name == "coarse":
        for operation, column in published.TABLE_2.items():
            theirs |= _under_operation(operation, column)
    ours = [_column_of_run(runs[title], changed) for title in titles]
    rows = [
        [heading, text, *(column.get(heading, "not run") for column in ours)]
        for heading, text in theirs.items()
    ]
    return Table(f"published-{grid_name}", [f"The {grid_name} grid", "Published", *titles], rows)


def _record(run: Run) -> TrainingRecord:
    record = next(iter(run.values())).grid.training
    assert record is not None
    return record


def _column_of_run(run: Run, changed: list[str]) -> Column:
    grids = [analysis.grid for analysis in run.values()]
    counts = [count for grid in grids for count in grid.rows.groupby(["size", "control"]).size()]
    fewest = min(counts, default=0)
    most = max(counts, default=0)
    column = {path: _setting(_record(run), path) for path in changed}
    column[_SEEDS] = str(most) if fewest == most else f"{fewest} to {most}"
    column[_FINISHED] = "yes" if all(grid.complete for grid in grids) else "no, INCOMPLETE"
    if "add" in run:
        column |= _paper_rows(run["add"])
    for operation, analysis in run.items():
        column |= _under_operation(operation, _all_crossings_rows(analysis))
    return column


def _setting(record: TrainingRecord, path: str) -> str:
    if record.settings is None:
        return "unknown"
    text = json.dumps(record.setting(path))
    return f"{text} (our default)" if text == json.dumps(default_of(path)) else text


def _under_operation(operation: str, column: Column) -> Column:
    return {f"Table 2, {operation}: {heading}": text for heading, text in column.items()}
