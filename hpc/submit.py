"""Train a sweep's unfinished conditions, on Slurm or on this machine."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hpc.run import run_flags
from observables.support import command
from observables.support.errors import UserError

if TYPE_CHECKING:
    from hpc.run.request import Request
    from hpc.sweeps.campaign_record import Campaign
    from observables.experiment.entry import Entry

_MOST_HOURS = 10_000_000
_AXES = ("operations", "primes", "sizes", "fractions", "seeds")


def parser() -> argparse.ArgumentParser:
    result = command.parser("hpc.submit", __doc__)
    result.add_argument(
        "sweeps",
        nargs="+",
        metavar="SWEEP",
        help="a TOML file; coarse, near-critical, phase-map, sensitivity, nanda, small or demo; "
        "the name of a submitted sweep; or paper, for every sweep of the paper",
    )
    result.add_argument("--dry-run", action="store_true", help="show the script and the cost")
    result.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting or a key of the sweep, as in training.learning_rate=1e-3",
    )
    result.add_argument(
        "--name",
        metavar="NAME",
        help="submit the sweep under this name, or paper's as NAME-coarse and so on",
    )
    add = result.add_argument_group("a campaign: rounds that choose their own points").add_argument
    add(
        "--budget",
        type=float,
        metavar="HOURS",
        help="the total hours of one GPU or one CPU core that each sweep may spend",
    )
    add(
        "--question",
        choices=("threshold", "transition"),
        help="what to spend on: the power of size in the threshold's width (default), or the "
        "audit's verdict on a transition",
    )
    add(
        "--precision",
        type=float,
        metavar="X",
        help="stop before the budget, once the interval of the width's power is within ± X",
    )
    add(
        "--size-column",
        metavar="NAME",
        help="the size: p (default), fraction, weight_decay or a scanned setting like model.width",
    )
    add(
        "--control-column",
        metavar="NAME",
        help="the control, from the same choices (default: fraction)",
    )
    run_flags.add_flags(result)
    add = result.add_argument_group("narrowing the sweep").add_argument
    add("--operations", nargs="+", metavar="OP", help="use these operations, such as add and mul")
    add("--primes", nargs="+", type=int, metavar="P", help="use these primes")
    add("--sizes", nargs="+", type=int, metavar="N", help="use these sizes, prime or not")
    add("--fractions", nargs="+", type=float, metavar="F", help="use these training fractions")
    add("--seeds", type=int, metavar="N", help="train seeds 0 to N - 1")
    return result


def main() -> int:
    flags = parser().parse_args()
    if flags.budget is not None and not 0 < flags.budget <= _MOST_HOURS:
        raise UserError(f"--budget must be above 0, and at most {_MOST_HOURS:,} hours")
    if flags.precision is not None and not 0 < flags.precision <= 10:
        raise UserError("--precision must be above 0, and at most 10")
    from hpc.campaign.campaign_flags import requested_campaign
    from hpc.run import profiles, submission
    from hpc.sweeps import set_flag

    profiles.choose_slurm_bin(flags.root, flags.site, flags.dry_run)
    changes = set_flag.parse(flags.set, flags.name)
    if changes.name is not None and len(flags.sweeps) > 1:
        raise UserError("several sweeps cannot share one name; submit each with its own --name")

    narrowing = {axis: getattr(flags, axis) for axis in _AXES if getattr(flags, axis) is not None}
    is_narrowed = bool(narrowing)
    # Every argument is checked before the first is launched.
    asked = [
        submission.requests_to_submit(flags, typed, narrowing, changes) for typed in flags.sweeps
    ]
    pairs = [(requests, requested_campaign(flags, requests[0])) for requests in asked]
    if flags.dry_run:
        from hpc.run import dry_run

        previews = [
            _preview(request, wanted, is_narrowed)
            for requests, wanted in pairs
            for request in requests
        ]
        print(dry_run.describe(previews))
        return 0
    outcomes = [_submit(requests, wanted, is_narrowed) for requests, wanted in pairs]
    return 0 if all(outcomes) else 1


def _preview(
    request: "Request", wanted: "Campaign | None", is_narrowed: bool
) -> tuple["Request", Sequence["Entry"]]:
    if wanted:
        from hpc.campaign import driver  # It loads the analysis.

        return driver.preview(request, wanted)
    from hpc.run import submission

    return submission.preview(request, is_narrowed)


def _submit(requests: Sequence["Request"], wanted: "Campaign | None", is_narrowed: bool) -> bool:
    from observables.store import upgrading

    for request in requests:
        upgrading.upgrade(request.root, request.sweep)
    if wanted:
        from hpc.campaign import driver

        (request,) = requests
        return driver.submit(request, wanted)
    from hpc.run import submission

    return submission.submit(requests, is_narrowed)


if __name__ == "__main__":
    command.run(main)
