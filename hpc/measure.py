"""Work out your own observable from a sweep's final weights, as a new column of its tables."""

from observables.support import command


def main() -> int:
    parser = command.parser("hpc.measure", __doc__)
    parser.add_argument("sweep", metavar="SWEEP")
    parser.add_argument("functions", nargs="+", metavar="FILE.py:FUNCTION")
    parser.add_argument(
        "--trust-code",
        action="store_true",
        help="run a network's code that somebody else submitted",
    )
    flags = parser.parse_args()
    from hpc.run import measuring

    print(measuring.measure(flags.root, flags.sweep, flags.functions, flags.trust_code))
    return 0


if __name__ == "__main__":
    command.run(main)
