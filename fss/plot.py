"""Draw training curves: the median over seeds, in a band that holds the middle 80% of them."""

import argparse
import io
from pathlib import Path

from fss.data import selection
from observables.support import amounts, command
from observables.support.errors import UserError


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
    return result


def main() -> int:
    flags = parser().parse_args()
    kind = flags.out.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg"):
        raise UserError(f"--out {flags.out} must end in .png, .pdf or .svg")
    from fss.data import bands, logs
    from fss.report.figures import curves
    from observables.store import atomic

    chosen = selection.from_flags(flags).among(flags.root, flags.sweeps)
    names = logs.observables_of(chosen, flags.observable or bands.USUAL)
    drawn = logs.curves(flags.root, chosen, names, flags.seeds)
    empty = [name for name in names if not any(curves.has_values(curve, name) for curve in drawn)]
    if empty == names or (empty and flags.observable):
        raise UserError(
            f"these conditions have no values of {empty[0]}: it does not apply to them, or their "
            "files are gone"
        )
    image = io.BytesIO()
    curves.draw(drawn, names, is_log=not flags.linear).savefig(image, format=kind, dpi=130)
    atomic.replace(flags.out, image.getvalue())
    message = f"The curves of {amounts.counted(len(drawn), 'condition')} are in {flags.out}."
    if len(drawn) < len(chosen):
        message += f" {len(chosen) - len(drawn)} more have no logs yet."
    print(message)
    return 0


if __name__ == "__main__":
    command.run(main)
