"""Fit m = size^(-beta/nu) F((control - critical) size^(1/nu)) to samples, or to means."""

import argparse
import json
from pathlib import Path

from fss.data import columns
from observables.store import atomic, layout
from observables.support import command


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.collapse", __doc__)
    add = result.add_argument
    add(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="a table with the columns size, control, seed and value; or with size, control, mean "
        "and, if it is known, err",
    )
    add(
        "--sizes",
        nargs="+",
        type=float,
        metavar="N",
        help="fit exactly these sizes (default: search)",
    )
    add(
        "--window",
        nargs=2,
        type=float,
        metavar=("LO", "HI"),
        help="fit this range of the scaled control (default: search)",
    )
    add("--grid", metavar="NAME", help="which grid of a seeds.csv, as in 'coarse add'")
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="DIR", help="the figure's folder (default: ROOT/report)")
    for name in ("critical", "inv-nu", "beta-over-nu"):
        add(f"--{name}", type=float, metavar="X", help="hold this parameter fixed")
    columns.add_flags(result)
    return result


def main() -> int:
    flags = parser().parse_args()
    from fss.collapse import loading, result
    from fss.data import table_files
    from fss.report.figures import canvas

    of_means = loading.layouts_of_means(columns.from_flags(flags))
    files = table_files.from_flags(flags.files, flags, of_means)
    loaded = loading.from_files(files, flags.sizes, flags.grid)
    held = (flags.critical, flags.inv_nu, flags.beta_over_nu)
    collapse = result.fit(loaded, held, flags.window, all_sizes=bool(flags.sizes))
    out = flags.out or layout.report(flags.root)
    atomic.replace_all(out, canvas.render(collapse.figure(), "collapse"))
    if flags.json:
        document = collapse.as_dict() | {"figure": str(out / "collapse.png")}
        print(json.dumps(document, indent=1, allow_nan=False))
    else:
        print(collapse, f"The figure: {out / 'collapse.png'}", sep="\n")
    return 0


if __name__ == "__main__":
    command.run(main)
