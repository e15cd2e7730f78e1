"""The campaign that the flags of `hpc.submit` ask for."""

import argparse

from hpc.run.request import Request
from hpc.sweeps import campaign_record
from hpc.sweeps.campaign_record import Campaign
from observables.experiment.axes import Axes
from observables.support.errors import UserError


def requested_campaign(flags: argparse.Namespace, request: Request) -> Campaign | None:
    """Return the campaign that is asked for, or None for a plain sweep.

    An existing campaign keeps its axes. It also keeps its budget, question and precision, unless
    the flags give new ones.
    """
    earlier = campaign_record.read(request.root, request.sweep)
    asked = tuple(request.entries)
    if earlier is None and flags.budget is None:
        if flags.question or flags.precision:
            flag = "--question" if flags.question else "--precision"
            raise UserError(f"{flag} is for a campaign; add --budget HOURS")
        if flags.size_column or flags.control_column:
            raise UserError(
                "--size-column and --control-column are for a campaign; add --budget HOURS, or "
                "give them to fss.report once the sweep is trained"
            )
        return None
    if all(entry.condition.start.steps for entry in asked):
        raise UserError('a campaign places its seeds by the random start; add "random" to starts')
    axes = _axes_of(flags, request, earlier)
    if earlier is None:
        return Campaign(flags.budget, flags.question or "threshold", asked, axes, flags.precision)
    if flags.budget is None and asked != earlier.asked:
        raise UserError(
            f"{request.sweep} is a campaign. To change it, add --budget. For a plain sweep, give "
            "it another --name; it reuses all that is trained"
        )
    return Campaign(
        flags.budget or earlier.budget,
        flags.question or earlier.question,
        asked,
        axes,
        flags.precision or earlier.precision,
    )


def _axes_of(flags: argparse.Namespace, request: Request, earlier: Campaign | None) -> Axes:
    """Return a campaign's axes, named as for `fss.report`. Raises `UserError` if none can work."""
    from fss.data.axes import named_axes  # It loads pandas.
    from fss.data.columns import Columns

    scanned = request.entries[0].scanned
    size = _column_named(flags.size_column or Columns.size, scanned)
    control = _column_named(flags.control_column or Columns.control, scanned)
    axes = named_axes(Columns(size, control), earlier.axes if earlier else None)
    if earlier and axes != earlier.axes:
        raise UserError(
            f"the campaign {request.sweep} has the size {earlier.axes.size} and the control "
            f"{earlier.axes.control}, by which its rounds were chosen. For other axes, give it "
            "another --name; it reuses all that is trained"
        )
    axes.check_for_campaign(request.entries)
    return axes


def _column_named(typed: str, scanned: tuple[str, ...]) -> str:
    """Return the column that a user typed in any case. A scanned option may have capitals."""
    if typed in scanned:
        return typed
    name = typed.strip().lower()
    return {path.lower(): path for path in scanned}.get(name, name)
