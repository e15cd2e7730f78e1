"""Print the verdict, and write report.md, report.html, verdict.json, tables and figures."""

import argparse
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
        "--table",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="a seeds.csv, any table of samples, or files and folders of logs",
    )
    add("--dimension", type=float, metavar="D", help="use χ = size^D × variance")
    add("--rule", action="append", default=[], metavar="NAME=VALUE", help="change a threshold")
    columns.add_label_flag(result)
    columns.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.table and flags.sweeps:
        raise UserError("give either sweeps or --table, not both")
    if not flags.table:
        columns.refuse_flags_of_tables(flags)
    import pandas as pd

    from fss.advice import next_step
    from fss.data import grid_sources, sweep_tables, table_files, table_grids
    from fss.report import folder, pages
    from fss.report.contents import Contents
    from fss.report.figures import own_labels
    from fss.verdict import analysis
    from fss.verdict.rules import Rules

    rules = Rules.from_flags(flags.rule)
    names = columns.from_flags(flags)
    out = flags.out or layout.report(flags.root)
    folder.check(out)
    if flags.table:
        files = table_files.from_flags(flags.table, flags)
        grids = table_grids.from_files(files)
        source = files.provenance
        attempts = pd.DataFrame()
    else:
        sweeps = manifest.select(flags.root, flags.sweeps)
        sweeps_tables = [sweep_tables.load(flags.root, sweep) for sweep in sweeps]
        grids = [
            grid for tables in sweeps_tables for grid in grid_sources.from_tables(tables, names)
        ]
        source = f"Sweeps: {', '.join(sweep.name for sweep in sweeps)}."
        attempts = sweep_tables.joint_provenance(sweeps_tables)
    roles = {
        "size": [grid.labels.size for grid in grids],
        "control": [grid.labels.control for grid in grids],
        "value": [grid.labels.value for grid in grids],
        "time": ["step", "steps", *(grid.passages.clock for grid in grids if grid.passages)],
    }
    labels = own_labels.from_flags(flags.label, roles)
    analyses = [analysis.analyse(grid, rules, flags.dimension) for grid in grids]
    report = Contents(analyses, partial(next_step.advise, rules=rules), attempts, source)
    folder.publish(out, pages.make_files(report, labels))
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    print(pages.summarise(report, width), end="\n\n")
    if report.main_figure:
        print(f"The main figure: {out / report.main_figure}")
    print(f"All of it in one file: {out / folder.WEB_PAGE}")
    print(f"The full report: {out / folder.PAGE}")
    return 0


if __name__ == "__main__":
    command.run(main)
