"""Print the verdict, and write report.md, report.html, verdict.json, tables and figures."""

import argparse
import hashlib
import shutil
from functools import partial
from pathlib import Path

from fss.data import columns
from observables.store import layout, manifest
from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.report", __doc__)
    add = result.add_argument
    add("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    add("--out", type=Path, metavar="DIR", help="default: ROOT/report")
    add(
        "--table", type=Path, nargs="+", metavar="FILE", help="a seeds.csv, or any table of samples"
    )
    add("--dimension", type=float, metavar="D", help="use χ = size^D × variance")
    add("--rule", action="append", default=[], metavar="NAME=VALUE", help="change a threshold")
    add("--start-column", metavar="NAME", help="of a table with an ordered and a disordered start")
    add("--time-column", metavar="NAME", help="of a table of histories: the step, or any time")
    columns.add_flags(result)
    return result


def _source(path: Path) -> str:
    """Return the sentence that names a table's file and its hash, for the report's provenance."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"From the table {path.name}, SHA-256 {digest}."


def main() -> int:
    flags = parser().parse_args()
    if flags.table and flags.sweeps:
        raise UserError("give either sweeps or --table, not both")
    if not flags.table and (flags.columns or flags.pattern):
        raise UserError("--columns and --pattern are for --table")
    if not flags.table and (flags.start_column or flags.time_column):
        raise UserError("--start-column and --time-column are for --table; a sweep needs neither")
    import pandas as pd

    from fss.advice import next_step
    from fss.data import grid_sources, sweep_tables
    from fss.data.histories import HistoryColumns
    from fss.data.table_files import TableFiles
    from fss.report import folder, pages
    from fss.report.contents import Contents
    from fss.verdict import analysis
    from fss.verdict.rules import Rules

    rules = Rules.from_flags(flags.rule)
    names = columns.from_flags(flags)
    out = flags.out or layout.report(flags.root)
    folder.check(out)
    if flags.table:
        grids = grid_sources.from_files(
            TableFiles(flags.table, flags.columns, flags.pattern),
            names,
            HistoryColumns(flags.start_column, flags.time_column),
        )
        source = " ".join(map(_source, flags.table))
        attempts = pd.DataFrame()
    else:
        sweeps = manifest.select(flags.root, flags.sweeps)
        sweeps_tables = [sweep_tables.load(flags.root, sweep) for sweep in sweeps]
        grids = [
            grid for tables in sweeps_tables for grid in grid_sources.from_tables(tables, names)
        ]
        source = f"Sweeps: {', '.join(sweep.name for sweep in sweeps)}."
        attempts = sweep_tables.joint_provenance(sweeps_tables)
    analyses = [analysis.analyse(grid, rules, flags.dimension) for grid in grids]
    report = Contents(analyses, partial(next_step.advise, rules=rules), attempts, source)
    folder.publish(out, pages.make_files(report))
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    print(pages.summarise(report, width), end="\n\n")
    if report.main_figure:
        print(f"The main figure: {out / report.main_figure}")
    print(f"All of it in one file: {out / folder.WEB_PAGE}")
    print(f"The full report: {out / folder.PAGE}")
    return 0


if __name__ == "__main__":
    command.run(main)
