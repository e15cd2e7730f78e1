"""Bring another root, or one sweep's folder, into this root. No result is overwritten."""

import argparse
import sys
from pathlib import Path

from observables.support import amounts, command


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.merge", __doc__)
    result.add_argument("other", type=Path, metavar="OTHER", help="a root, or one sweep's folder")
    result.add_argument("--name", metavar="NAME", help="bring one sweep in under this name")
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.merge import condition_files, sweeps
    from hpc.merge.source import find_source
    from hpc.merge.tally import Tally
    from hpc.run import profiles

    profiles.choose_slurm_bin(flags.root)
    source = find_source(flags.other, flags.root, flags.name)
    tally = Tally()
    condition_files.merge(source, flags.root, tally)
    for name, sweep in source.sweeps.items():
        sweeps.merge(source, sweep, flags.root, name, tally)
    print(
        f"Brought in {amounts.counted(tally.files, 'condition file')}, and the kept results of "
        f"{amounts.counted(len(tally.summaries), 'condition')}. "
        f"Sweeps that are new or have grown: {', '.join(tally.sweeps) or 'none'}."
    )
    if tally.has_code:
        print("It comes with its author's code. Read that before you give --trust-code.")
    for problem in tally.problems.values():
        print(problem, file=sys.stderr)
    return 1 if tally.problems else 0


if __name__ == "__main__":
    command.run(main)
