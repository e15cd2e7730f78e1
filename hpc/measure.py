"""Work out your own observable from the weights that a sweep has kept, with no new training."""

import argparse

from observables.support import command


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.measure", __doc__)
    result.add_argument("sweep", metavar="SWEEP", help="a submitted sweep's name")
    result.add_argument(
        "functions",
        nargs="+",
        metavar="FILE.py:FUNCTION",
        help="a function of one seed's network and its data that returns a number or an array",
    )
    result.add_argument(
        "--snapshots",
        action="store_true",
        help="measure at each of the sweep's snapshots too, and not only at the end",
    )
    result.add_argument(
        "--trust-code",
        action="store_true",
        help="run a network's code that somebody else submitted",
    )
    return result


def main() -> int:
    flags = parser().parse_args()
    from hpc.run import measuring

    message = measuring.measure(
        flags.root, flags.sweep, flags.functions, flags.snapshots, flags.trust_code
    )
    print(message)
    return 0


if __name__ == "__main__":
    command.run(main)
