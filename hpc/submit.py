"""Train a sweep's unfinished conditions, on Slurm or on this machine."""

import argparse

from hpc.config import run_flags
from observables.files import layout
from observables.support import command

_AXES = ("operations", "primes", "fractions", "seeds")


def _parse() -> argparse.Namespace:
    parser = command.parser("hpc.submit", __doc__)
    parser.add_argument(
        "sweep",
        metavar="SWEEP",
        help="a TOML file, or coarse, near-critical, phase-map, sensitivity, small or demo",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the script and the cost")
    run_flags.add_flags(parser)
    add = parser.add_argument_group("narrowing the sweep").add_argument
    add("--operations", nargs="+", metavar="OP")
    add("--primes", nargs="+", type=int, metavar="P")
    add("--fractions", nargs="+", type=float, metavar="F")
    add("--seeds", type=int, metavar="N", help="train seeds 0 to N - 1")
    return parser.parse_args()


def main() -> int:
    flags = _parse()
    from hpc.config import plan, sweep
    from hpc.run import dispatch
    from observables.files import manifest

    narrowing = {axis: value for axis in _AXES if (value := getattr(flags, axis)) is not None}
    asked = whole = sweep.load(flags.sweep, narrowing)
    chosen = plan.from_flags(flags)
    if flags.dry_run:
        from hpc.run import dry_run

        print(dry_run.describe(flags.root, asked, chosen, flags.retrain))
        return 0
    dispatch.check(chosen)
    if asked.name in layout.sweep_names(flags.root):
        earlier = manifest.read(flags.root, asked.name)
        whole = sweep.merge(earlier, asked) if narrowing else asked
        if left := {e.condition for e in earlier.entries} - {e.condition for e in whole.entries}:
            print(
                f"{len(left)} conditions are no longer part of {asked.name}. Their files are kept, "
                "and count again in any sweep that asks for them."
            )
    plan.write(flags.root, asked.name, chosen)
    manifest.write(flags.root, whole)
    return (
        0 if dispatch.dispatch(flags.root, asked.name, asked.entries, chosen, flags.retrain) else 1
    )


if __name__ == "__main__":
    command.run(main)
