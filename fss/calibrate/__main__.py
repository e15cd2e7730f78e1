"""Measure the error rates of both rule sets on systems whose truth is known."""

import json
import os
from pathlib import Path

from observables.files import atomic
from observables.support import command
from observables.support.errors import UserError


def main() -> int:
    parser = command.parser("fss.calibrate", __doc__)
    add = parser.add_argument
    add("--replicates", type=int, default=200, metavar="N", help="of each system (default: 200)")
    add("--samples", type=int, nargs="+", default=[50, 1_000], metavar="N", help="per cell")
    add("--seed", type=int, default=0, metavar="N")
    add("--rule", action="append", default=[], metavar="NAME=VALUE", help="change a threshold")
    add("--json", action="store_true", help="print JSON")
    add("--out", type=Path, metavar="DIR", help="also write calibration.csv and .tex there")
    flags = parser.parse_args()
    if flags.replicates < 1 or flags.seed < 0 or not all(8 <= n <= 10_000 for n in flags.samples):
        raise UserError(
            "--replicates must be at least 1, --seed at least 0, and --samples 8 to 10,000"
        )
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The cores go to replicates.
    from fss.calibrate import error_rates
    from fss.verdict.rules import Rules

    rates = error_rates.measure(
        flags.replicates, flags.samples, flags.seed, Rules.from_flags(flags.rule)
    )
    table = error_rates.as_table(rates)
    if flags.out:
        atomic.replace_all(flags.out, table.files())
    if flags.json:
        print(json.dumps([vars(each) for each in rates], indent=1))
    else:
        print(f"{flags.replicates} replicates of synthetic data each. Cells are paper / audit.")
        print(table.markdown())
    return 0


if __name__ == "__main__":
    command.run(main)
