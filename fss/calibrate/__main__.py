"""Measure the error rates of the verdicts and intervals, on systems whose truth is known."""

import argparse
import json
import os
import shlex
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
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="also write the tables there, as CSV, LaTeX and Markdown",
    )
    add = result.add_mutually_exclusive_group().add_argument
    add("--transitions", action="store_true", help="check only the two rule sets")
    add("--thresholds", action="store_true", help="check only the threshold's intervals")
    add("--campaigns", action="store_true", help="run whole campaigns in place of fixed grids")
    add("--collapses", action="store_true", help="test fss.collapse on known exponents")
    return result


def main() -> int:
    flags = parser().parse_args()
    has_fair_samples = all(8 <= count <= 10_000 for count in flags.samples)
    if flags.replicates < 1 or flags.seed < 0 or not has_fair_samples:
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
    rules = Rules.from_flags(flags.rule)
    known = []
    records = []
    tables = []
    for name in names:
        calibration = calibrations.BY_NAME[name]
        systems = calibration.held_out if flags.held_out else calibration.systems
        known += [system.name for system in systems]
        chosen = [system for system in systems if _is_wanted(system.name, flags.systems)]
        if not chosen:
            continue
        means = runner.rates(
            calibration, chosen, flags.samples, flags.replicates, flags.seed, rules
        )
        records += json.loads(means.to_json(orient="records"))
        table = runner.as_table(calibration, means)
        tables.append(table)
        if flags.out:
            title = calibration.title + (", on held-out systems" if flags.held_out else "")
            page = runner.as_page(title, table, _command_line(name, flags), flags.replicates)
            atomic.replace_all(flags.out, table.files() | {f"{table.name}.md": page.encode()})
    if not tables:
        raise UserError(f"no such system; there are: {'; '.join(known)}")
    if flags.json:
        print(json.dumps(records, indent=1))
    else:
        print(f"{flags.replicates} replicates of synthetic data each.")
        print(*(table.markdown() for table in tables), sep="\n\n")
    return 0


def _is_wanted(name: str, texts: list[str] | None) -> bool:
    return not texts or any(text.casefold() in name.casefold() for text in texts)


def _command_line(calibration: str, flags: argparse.Namespace) -> str:
    """Return the command that gives one calibration's numbers again. It names no folder."""
    words = ["python", "-m", "fss.calibrate", f"--{calibration}"]
    if flags.held_out:
        words.append("--held-out")
    if flags.systems:
        words += ["--systems", *flags.systems]
    words += ["--samples", *map(str, flags.samples)]
    words += ["--replicates", str(flags.replicates)]
    words += ["--seed", str(flags.seed)]
    for rule in flags.rule:
        words += ["--rule", rule]
    return shlex.join(words)


if __name__ == "__main__":
    command.run(main)
