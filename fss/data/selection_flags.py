"""The flags that choose conditions and observables. `selection` reads them."""

import argparse


def add_to(parser: argparse.ArgumentParser, usual_observables: str) -> None:
    """Add the flags. `usual_observables` says in words which are taken if none is named."""
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help="default: every sweep")
    parser.add_argument(
        "--observable",
        "--observables",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"such as test_accuracy, htc or one of your own (default: {usual_observables})",
    )
    add = parser.add_argument_group("choosing conditions").add_argument
    add("--operations", nargs="+", metavar="OP", help="only these operations")
    add("--primes", "--p", "--sizes", nargs="+", type=int, metavar="P", help="only these sizes")
    add("--fractions", nargs="+", type=float, metavar="F", help="only these training fractions")
    add("--weight-decays", nargs="+", type=float, metavar="W", help="only these weight decays")
    add("--variants", nargs="+", metavar="NAME", help="only these variants")
    add("--starts", nargs="+", metavar="START", help="only random, or only generalised")
    add(
        "--scan",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="only these values of a scanned setting, as in model.width=64",
    )
    add("--seeds", type=int, metavar="N", help="only seeds 0 to N - 1")
