"""Train a sweep's unfinished conditions, on Slurm or on this machine."""

import argparse

from hpc.config import run_flags
from observables.support import command

_AXES = ("operations", "primes", "sizes", "fractions", "seeds")


def _parse() -> argparse.Namespace:
    parser = command.parser("hpc.submit", __doc__)
    parser.add_argument(
        "sweeps",
        nargs="+",
        metavar="SWEEP",
        help="a TOML file; coarse, near-critical, phase-map, sensitivity, small or demo; or the "
        "name of a submitted sweep",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the script and the cost")
    run_flags.add_flags(parser)
    add = parser.add_argument_group("narrowing the sweep").add_argument
    add("--operations", nargs="+", metavar="OP")
    add("--primes", nargs="+", type=int, metavar="P")
    add("--sizes", nargs="+", type=int, metavar="N", help="the same, for sizes that are no primes")
    add("--fractions", nargs="+", type=float, metavar="F")
    add("--seeds", type=int, metavar="N", help="train seeds 0 to N - 1")
    return parser.parse_args()


def main() -> int:
    flags = _parse()
    from hpc.run import requests

    narrowing = {axis: value for axis in _AXES if (value := getattr(flags, axis)) is not None}
    asked = [requests.of_submission(flags, typed, narrowing) for typed in flags.sweeps]
    if flags.dry_run:
        from hpc.run import dry_run

        print(dry_run.describe(asked))
        return 0
    outcomes = [requests.submit(request, is_narrowed=bool(narrowing)) for request in asked]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    command.run(main)
