"""Measure the error rates of the verdicts and intervals, on systems whose truth is known."""

import argparse
import json
import os
from pathlib import Path

from observables.store import atomic
from observables.support import command
from observables.support.errors import UserError


def parser() -> argparse.ArgumentParser:
    result = command.parser("fss.calibrate", __doc__)
    add = result.add_argument
    add(
        "--replicates",
        type=int,
        default=200,
        metavar="N",
        help="how many times to sample and judge each system (default: 200)",
    )
    add(
        "--samples",
        type=int,
        nargs="+",
        default=[50, 1_000],
        metavar="N",
        help="samples in each cell (default: 50 1000)",
    )
    add(
        "--systems",
        nargs="+",
        metavar="TEXT",
        help="run only the systems with one of these texts in their name",
    )
    add("--held-out", action="store_true", help="run the systems that played no part in the design")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add(
        "--rule",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="change one of the verdict's rules",
    )
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="DIR", help="also write the tables there, as CSV and LaTeX")
    add = result.add_mutually_exclusive_group().add_argument
    add("--transitions", action="store_true", help="check only the two rule sets")
    add("--thresholds", action="store_true", help="check only the threshold's intervals")
    add("--campaigns", action="store_true", help="run whole campaigns in place of fixed grids")
    add("--collapses", action="store_true", help="test fss.collapse on known exponents")
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.replicates < 1 or flags.seed < 0 or not all(8 <= n <= 10_000 for n in flags.samples):
        raise UserError(
            "--replicates must be at least 1, --seed at least 0, and --samples 8 to 10,000"
        )
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The cores go to replicates.
    from fss.calibrate import calibrations, runner
    from fss.verdict.rules import Rules

    is_asked = {
        "transitions": flags.transitions,
        "thresholds": flags.thresholds,
        "campaigns": flags.campaigns,
        "collapses": flags.collapses,
    }
    names = [name for name in is_asked if is_asked[name]] or ["transitions", "thresholds"]
    wanted = [text.casefold() for text in flags.systems or [""]]
    rules = Rules.from_flags(flags.rule)
    known = []
    records = []
    tables = []
    for name in names:
        calibration = calibrations.BY_NAME[name]
        systems = calibration.held_out if flags.held_out else calibration.systems
        known += [system.name for system in systems]
        if chosen := [x for x in systems if any(text in x.name.casefold() for text in wanted)]:
            means = runner.rates(
                calibration, chosen, flags.samples, flags.replicates, flags.seed, rules
            )
            records += json.loads(means.to_json(orient="records"))
            tables.append(runner.as_table(calibration, means))
    if not tables:
        raise UserError(f"no such system; there are: {'; '.join(known)}")
    for table in tables if flags.out else ():
        atomic.replace_all(flags.out, table.files())
    if flags.json:
        print(json.dumps(records, indent=1))
    else:
        print(f"{flags.replicates} replicates of synthetic data each.")
        print(*(table.markdown() for table in tables), sep="\n\n")
    return 0


if __name__ == "__main__":
    command.run(main)
