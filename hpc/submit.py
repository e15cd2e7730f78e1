"""Train a sweep's unfinished conditions, on Slurm or on this machine."""

import argparse

from hpc.config import run_flags
from observables.support import command
from observables.support.errors import UserError

_MOST_HOURS = 10_000_000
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
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting or a key of the sweep, as in training.learning_rate=1e-3",
    )
    parser.add_argument("--name", metavar="NAME", help="submit the sweep under this name")
    add = parser.add_argument_group("a campaign: rounds that choose their own points").add_argument
    add(
        "--budget", type=float, metavar="HOURS", help="in all, on GPUs or CPU cores, for each sweep"
    )
    add(
        "--question",
        choices=("threshold", "transition"),
        help="is the threshold sharp, fixed and settled (default), or that and the audit's verdict",
    )
    add(
        "--size-column",
        metavar="NAME",
        help="p (default), fraction, weight_decay or a scanned setting, such as model.width",
    )
    add("--control-column", metavar="NAME", help="another of those; fraction by default")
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
    if flags.budget is not None and not 0 < flags.budget <= _MOST_HOURS:
        raise UserError(f"--budget must be above 0, and at most {_MOST_HOURS:,} hours")
    from hpc.config import set_flag
    from hpc.run import submission

    changes = set_flag.parse(flags.set, flags.name)
    if changes.name is not None and len(flags.sweeps) > 1:
        raise UserError("several sweeps cannot share one name; submit each with its own --name")

    narrowing = {axis: value for axis in _AXES if (value := getattr(flags, axis)) is not None}
    asked = [submission.of_submission(flags, typed, narrowing, changes) for typed in flags.sweeps]
    pairs = [(request, submission.campaign_of(flags, request)) for request in asked]
    if flags.dry_run:
        from hpc.run import dry_run

        print(dry_run.describe([submission.preview(*pair, bool(narrowing)) for pair in pairs]))
        return 0
    outcomes = [submission.submit(*pair, is_narrowed=bool(narrowing)) for pair in pairs]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    command.run(main)
