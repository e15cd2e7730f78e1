"""The tables that set the published values beside every run of one of the paper's grids."""

import json

from fss.data.training_record import TrainingRecord
from fss.report import published, result_tables
from fss.report.formats import Table
from fss.verdict.analysis import Analysis
from observables.experiment.settings import default_of

_SEEDS = "Seeds in a condition"
_FINISHED = "Finished"

Run = dict[str, Analysis]
"""The grids that one sweep trained in one variant, by their operation."""


def tables(analyses: list[Analysis]) -> list[Table]:
    """Return a table for each of the paper's grids that was run, with a column for each run."""
    runs: dict[str, dict[str, Run]] = {name: {} for name in published.GRIDS}
    for analysis in analyses:
        grid, record = analysis.grid, analysis.grid.training
        if record and (published.table_1(grid) or published.table_2(grid)):
            title = " ".join(filter(None, (record.sweep, record.variant, record.scan)))
            runs[str(published.grid_of(grid))].setdefault(title, {})[record.operation] = analysis
    return [_table(name, own) for name, own in runs.items() if own]


def _table(grid_name: str, runs: dict[str, Run]) -> Table:
    """Tabulate what tells the runs apart, and under that the rows of the paper's tables."""
    runs = dict(sorted(runs.items(), key=lambda run: bool(_record(run[1]).settings)))
    changed = sorted({path for run in runs.values() for path in _record(run).settings or {}})
    theirs = dict.fromkeys(changed, "not stated") | {_SEEDS: str(published.SEEDS), _FINISHED: ""}
    theirs |= _of_table_1(published.TABLE_1[grid_name])
    if grid_name == "coarse":
        for operation, values in published.TABLE_2.items():
            theirs |= _of_table_2(operation, values)
    columns = [_column(run, changed) for run in runs.values()]
    rows = [
        [key, value, *(x.get(key, "not run") for x in columns)] for key, value in theirs.items()
    ]
    return Table(f"published-{grid_name}", [f"The {grid_name} grid", "Published", *runs], rows)


def _record(run: Run) -> TrainingRecord:
    record = next(iter(run.values())).grid.training
    assert record is not None
    return record


def _column(run: Run, changed: list[str]) -> dict[str, str]:
    grids = [analysis.grid for analysis in run.values()]
    counts = {n for grid in grids for n in grid.rows.groupby(["size", "control"]).size()} or {0}
    column = {path: _setting(_record(run), path) for path in changed}
    column[_SEEDS] = " to ".join(map(str, sorted({min(counts), max(counts)})))
    column[_FINISHED] = "yes" if all(grid.complete for grid in grids) else "no, INCOMPLETE"
    if "add" in run:
        column |= _of_table_1(result_tables.paper_rows(run["add"]))
    for operation, analysis in run.items():
        column |= _of_table_2(operation, result_tables.all_crossings_rows(analysis))
    return column


def _setting(record: TrainingRecord, path: str) -> str:
    if record.settings is None:
        return "unknown"
    text = json.dumps(record.setting(path))
    return f"{text} (our default)" if text == json.dumps(default_of(path)) else text


def _of_table_1(values: dict[str, str]) -> dict[str, str]:
    return {result_tables.WORDING.get(key, key): text for key, text in values.items()}


def _of_table_2(operation: str, values: dict[str, str]) -> dict[str, str]:
    wording = result_tables.OF_ALL_CROSSINGS
    return {f"Table 2, {operation}: {wording.get(key, key)}": text for key, text in values.items()}
