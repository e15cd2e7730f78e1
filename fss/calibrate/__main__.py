"""Measure the error rates of both rule sets on systems whose truth is known."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from observables.files import atomic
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
    add("--campaigns", action="store_true", help="run whole campaigns in place of fixed grids")
    add("--precision", action="store_true", help="compare campaigns' midpoints with a fixed grid's")
    add("--forecasts", action="store_true", help="check the chances that the advice quotes")
    add("--collapses", action="store_true", help="test fss.collapse on known exponents")
    add("--two-starts", action="store_true", help="look for hysteresis in the dynamics of magnets")
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.replicates < 1 or flags.seed < 0 or not all(8 <= n <= 10_000 for n in flags.samples):
        raise UserError(
            "--replicates must be at least 1, --seed at least 0, and --samples 8 to 10,000"
        )
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The cores go to replicates.
    from fss.calibrate import (
        campaigns,
        collapses,
        error_rates,
        forecasts,
        held_out,
        learners,
        precision,
        systems,
        thresholds,
        two_starts,
    )
    from fss.calibrate.system import Named
    from fss.verdict.rules import Rules

    source = held_out if flags.held_out else systems
    yes_or_no = thresholds.HELD_OUT if flags.held_out else thresholds.SYSTEMS
    known: Sequence[Named] = [*source.SYSTEMS, *yes_or_no]
    method: ModuleType = (
        campaigns if flags.campaigns else forecasts if flags.forecasts else error_rates
    )
    if not flags.held_out:
        known = [
            *known,
            *(thresholds.ACCURACY_SYSTEMS if method is error_rates else learners.LEARNERS),
        ]
    if flags.precision:
        known, method = yes_or_no, precision
    elif flags.collapses:
        known, method = collapses.HELD_OUT if flags.held_out else collapses.SYSTEMS, collapses
    elif flags.two_starts:
        known, method = two_starts.HELD_OUT if flags.held_out else two_starts.SYSTEMS, two_starts
    wanted = [text.casefold() for text in flags.systems or [""]]
    if not (selected := [x for x in known if any(text in x.name.casefold() for text in wanted)]):
        raise UserError(f"no such system; there are: {'; '.join(each.name for each in known)}")
    rules = Rules.from_flags(flags.rule)
    rates = list(method.measure(selected, flags.replicates, flags.samples, flags.seed, rules))
    tables = [table for table in method.as_tables(rates) if table.rows]
    for table in tables if flags.out else ():
        atomic.replace_all(flags.out, table.files())
    if flags.json:
        print(json.dumps([vars(each) for each in rates], indent=1))
    else:
        pairs = " Pairs are paper / audit." if method is error_rates else ""
        print(f"{flags.replicates} replicates of synthetic data each.{pairs}")
        print(*(table.markdown() for table in tables), sep="\n\n")
    return 0


if __name__ == "__main__":
    command.run(main)
