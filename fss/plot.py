"""Draw training curves: the median over seeds, in a band that holds the middle 80% of them."""

import argparse
import io
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fss.data import columns, selection
from observables.support import amounts, command
from observables.support.errors import UserError

if TYPE_CHECKING:
    from fss.data.bands import Curve


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.plot", __doc__)
    selection.add_flags(result, "accuracy and loss, in training and held out")
    result.add_argument(
        "--out",
        type=Path,
        default=Path("curves.png"),
        metavar="FILE",
        help="a PNG, PDF or SVG file (default: curves.png)",
    )
    result.add_argument("--linear", action="store_true", help="make the step axis linear")
    result.add_argument(
        "--table", type=Path, nargs="+", metavar="FILE", help="files or folders of anyone's logs"
    )
    columns.add_label_flag(result)
    columns.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    kind = flags.out.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg"):
        raise UserError(f"--out {flags.out} must end in .png, .pdf or .svg")
    from fss.report.figures import curves, own_labels
    from observables.store import atomic

    drawn, names, remarks = _of_table(flags) if flags.table else _of_sweeps(flags)
    axes = drawn[0].axes
    roles = {
        "size": [axes.size],
        "control": [curves.short_name(axes.control)],
        "value": curves.quantities(drawn, names)[:1],
        "time": [drawn[0].clock],
    }
    labels = own_labels.from_flags(flags.label, roles)
    figure = own_labels.apply(curves.draw(drawn, names, is_log=not flags.linear), labels)
    image = io.BytesIO()
    figure.savefig(image, format=kind, dpi=130)
    atomic.replace(flags.out, image.getvalue())
    conditions = amounts.counted(_count_conditions(drawn), "condition")
    message = f"The curves of {conditions} are in {flags.out}."
    print(message, *remarks)
    return 0


def _count_conditions(drawn: list["Curve"]) -> int:
    return len({repr(curve.coordinates) for curve in drawn})


Drawing = tuple[list["Curve"], list[str], list[str]]
"""The curves, the observables to draw, and any sentences on what is left out or assumed."""


def _of_sweeps(flags: argparse.Namespace) -> Drawing:
    from fss.data import bands, logs
    from fss.report.figures import curves

    columns.refuse_flags_of_tables(flags)
    chosen = selection.from_flags(flags).among(flags.root, flags.sweeps)
    names = logs.observables_of(flags.root, chosen, flags.observable or bands.USUAL)
    drawn = logs.curves(flags.root, chosen, names, flags.seeds)
    empty = [name for name in names if not any(curves.has_values(curve, name) for curve in drawn)]
    if empty == names or (empty and flags.observable):
        raise UserError(
            f"these conditions have no values of {empty[0]}: it does not apply to them, or their "
            "files are gone"
        )
    remarks = []
    if unlogged := len(chosen) - _count_conditions(drawn):
        remarks.append(f"{unlogged} more have no logs yet, or only failed starts.")
    if not flags.linear and any(curve.table["step"].min() == 0 for curve in drawn):
        remarks.append("Step 0 is drawn only with --linear.")
        drawn = [replace(curve, table=curve.table.query("step > 0")) for curve in drawn]
        if not any(curves.has_values(curve, name) for curve in drawn for name in names):
            raise UserError("there are values only at step 0 so far, which needs --linear")
    return drawn, names, remarks


def _of_table(flags: argparse.Namespace) -> Drawing:
    from fss.data import logs, table_files, table_grids
    from fss.report.figures import curves

    if flags.sweeps or flags.seeds or any(selection.from_flags(flags).wanted.values()):
        raise UserError("with --table, name no sweep, and choose its rows with --where")
    files = table_files.from_flags(flags.table, flags)
    drawn, notes = table_grids.curves(files, flags.observable or (), logs.MOST_POINTS)
    if len(drawn) > logs.MOST_CURVES:
        raise UserError(
            f"one figure takes {logs.MOST_CURVES} conditions at most; narrow them with --where"
        )
    return drawn, curves.observables_in(drawn), notes


if __name__ == "__main__":
    command.run(main)
