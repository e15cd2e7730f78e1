"""Fit m = size^(-beta/nu) F((control - critical) size^(1/nu)) to samples, or to means."""

import argparse
import json
from pathlib import Path

from fss.data import columns
from observables.files import atomic, layout
from observables.support import command


def _parse() -> argparse.Namespace:
    parser = command.parser("fss.collapse", __doc__)
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="size, control, seed, value; or size, control, mean, err",
    )
    add("--sizes", nargs="+", type=float, metavar="N", help="use only these sizes")
    add("--window", nargs=2, type=float, metavar=("LO", "HI"), help="of the scaled control")
    add("--grid", metavar="NAME", help="which grid of a seeds.csv, as in 'coarse add'")
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="DIR", help="for the figure (default: ROOT/report)")
    for name in ("critical", "inv-nu", "beta-over-nu"):
        add(f"--{name}", type=float, metavar="X", help="hold this parameter fixed")
    columns.add_flags(parser)
    return parser.parse_args()


def main() -> int:
    flags = _parse()
    from fss.collapse import loading
    from fss.report.figures import canvas, collapse
    from fss.stats import scaling
    from fss.verdict.conclusions import show_control

    points, resampled, labels = loading.load(
        flags.file, columns.from_flags(flags), flags.sizes, flags.grid
    )
    fixed = {
        name: value for name in scaling.PARAMETERS if (value := getattr(flags, name)) is not None
    }
    found = scaling.collapse(points, resampled, flags.window, fixed)
    estimates = dict(
        zip(scaling.PARAMETERS, (each.interval for each in found.parameters), strict=True)
    )
    out, colours = flags.out or layout.report(flags.root), canvas.colours_of(points.size)
    figure = collapse.collapse(points, found.parameters.value, labels, colours, flags.window)
    atomic.replace_all(out, canvas.render(figure, "collapse"))
    if flags.json:
        document = dict(zip(scaling.PARAMETERS, found.parameters.value, strict=True)) | {
            "errors": dict(zip(scaling.PARAMETERS, found.parameters.error, strict=True)),
            "intervals": {name: [e.low, e.high] for name, e in estimates.items() if e},
            "fixed": list(fixed),
            "quality": found.quality,
            "at_limit": found.at_limit,
            "figure": str(out / "collapse.png"),
        }
        print(json.dumps(document, indent=1, allow_nan=False))
        return 0
    for name, value in estimates.items():
        print(f"{name:<13}", f"{fixed[name]:g} (fixed)" if name in fixed else show_control(value))
    print(f"{'quality':<13} {found.quality:.3g} (near 1 is a collapse within noise)")
    if found.at_limit:
        print("warning: the search ended at one of its bounds, so disregard the result")
    print(f"Brackets are 95% bootstrap intervals. The figure: {out / 'collapse.png'}")
    return 0


if __name__ == "__main__":
    command.run(main)
