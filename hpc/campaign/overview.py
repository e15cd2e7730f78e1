"""A campaign as text: its rounds, its spending, and why it ended."""

from pathlib import Path

from hpc.campaign.history import History
from hpc.campaign.rounds import Round
from hpc.campaign.spending import Ledger
from hpc.jobs.survey import Survey
from hpc.sweeps import campaign_record
from hpc.sweeps.campaign_record import Ending
from observables.experiment.axes import Axes
from observables.support.amounts import rounded

_ENDINGS: dict[Ending, str] = {
    "precise": "the width's power has the precision that was asked for",
    "budget": "the next round would pass its budget; submit it with a larger --budget to go on",
    "limits": "no further round could help; the report says what was measured",
    "decided": "it met its rule for stopping; submit it with --budget to go on",
    "cancelled": "it was cancelled; `python -m hpc.resume` takes it up again",
}


def describe_campaign(root: Path, sweep: str, surveyed: Survey) -> list[str]:
    """Return the lines that `hpc.status` shows for a campaign. A plain sweep has none."""
    if not campaign_record.exists(root, sweep):
        return []
    history = History.read(root, sweep)
    wanted = history.campaign
    spent = history.spent
    proposed = history.proposals
    lines = ["", *describe_axes(wanted.axes)]
    ends = [*(following.spent_before for following in proposed[1:]), spent]
    for number, (this, end) in enumerate(zip(proposed, ends, strict=False), start=1):
        hours = end - this.spent_before
        lines.append(
            f"Round {number}: {describe_round(this, wanted.axes)}; {rounded(hours)} device-hours"
        )
    if campaign_record.ending(root, sweep):
        return [*lines, describe_ending(root, sweep)]
    lines.append(
        f"The campaign has spent {rounded(spent)} of its budget of {wanted.budget:g} device-hours."
    )
    if not surveyed.has_live_launch:
        lines.append("None of its jobs is alive. `python -m hpc.resume` goes on with it.")
    return lines


def describe_axes(axes: Axes) -> list[str]:
    """Return a sentence that names a campaign's axes, unless they are the paper's."""
    sentence = f"The campaign's size is {axes.size}, and its control is {axes.control}."
    return [] if axes == Axes() else [sentence]


def describe_round(proposal: Round, axes: Axes) -> str:
    conditions = [entry.condition for entry in proposal.entries]
    lengths = [condition.training.max_steps for condition in conditions]
    steps = " to ".join(f"{length:,}" for length in sorted({min(lengths), max(lengths)}))
    seeds = sum(entry.seeds for entry in proposal.entries)
    return (
        f"{', '.join(proposal.changes)} (now {seeds:,} seeds, "
        f"sizes to {max(map(axes.size_of, conditions)):g}, {steps} steps)"
    )


def describe_ending(root: Path, sweep: str) -> str:
    wanted = campaign_record.read(root, sweep)
    why = campaign_record.ending(root, sweep)
    assert wanted and why
    spent = Ledger(root, sweep).total()
    return (
        f"The campaign {sweep} has ended after {rounded(spent)} of {wanted.budget:g} device-hours: "
        f"{_ENDINGS[why]}."
    )
