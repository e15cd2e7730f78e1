"""Running a campaign, round after round, until it ends or Slurm has its tasks.

No process stays in charge. A submit, a resume and a closing job each read the campaign's records,
and do whatever comes next.
"""

import dataclasses
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal

from fss.data import sweep_tables
from hpc.jobs import campaign, campaign_overview, survey
from hpc.jobs.campaign import Campaign, Ending, Round
from hpc.jobs.launch import Launch
from hpc.jobs.spending import Ledger
from hpc.run import dispatch, next_round
from hpc.run.dispatch import Outcome
from hpc.run.request import Request
from observables.files import layout, manifest, user_files
from observables.files.manifest import Entry, Manifest
from observables.support.errors import UserError

_Progress = Literal["finished", "cut short", "unfinished"]


def submit(request: Request, wanted: Campaign) -> bool:
    """Begin a campaign, or give one another budget, question or sweep file."""
    root, name = request.root, request.sweep
    dispatch.check_for_slurm(request.resources)
    history = campaign.rounds(root, name)
    if (start := _start(request, wanted)) is not None and not start.entries:
        first_round(request, wanted)
    user_files.store(root, [entry.condition for entry in wanted.asked])
    if start is not None:
        campaign.add_round(root, name, history, start)
    campaign.write(root, name, wanted)
    campaign.reopen(root, name)
    return run(request)


def resume(request: Request) -> bool:
    """Go on with a campaign. One that has ended for any reason but a cancel stays ended."""
    if campaign.ending(request.root, request.sweep) in (None, "cancelled"):
        campaign.reopen(request.root, request.sweep)
        return run(request)
    print(campaign_overview.describe_ending(request.root, request.sweep))
    return dispatch.dispatch(request)


def first_round(request: Request, wanted: Campaign) -> Round:
    """Return the round that a submit would train first, without writing anything."""
    root, name = request.root, request.sweep
    start, history = _start(request, wanted), list(campaign.rounds(root, name).values())
    history += [start] if start is not None else []
    if _progress(request, history[-1].entries) != "finished":
        return history[-1]
    spent = Ledger(root, name).total()
    choice = next_round.choose(root, name, wanted, history, spent, request.resources)
    if isinstance(choice, Round):
        return choice
    if not history[-1].entries:
        raise UserError(
            f"a budget of {wanted.budget:g} device-hours, of which {spent:.3g} are spent, does not "
            "pay for a few seeds at the smallest size; raise it, or lower max_steps"
        )
    return dataclasses.replace(history[-1], changes=())


def run(request: Request) -> bool:
    """Train or queue rounds for as long as they finish here. Returns whether all went well."""
    root, name, outcome = request.root, request.sweep, Outcome(ok=True, needs_watching=False)
    # Between two local rounds, this is how a cancel finds the process.
    driver = Launch.new(root, name, "local")
    with nullcontext() if request.resources.site else driver.owned([], request.resources):
        while entries := _entries_to_train(request):
            manifest.write(root, Manifest(name, entries, is_campaign=True))
            outcome = dispatch.carry_out(dataclasses.replace(request, entries=entries))
            if _progress(request, entries) == "unfinished":
                break
    if campaign.ending(root, name):
        print(campaign_overview.describe_ending(root, name))
    dispatch.say_what_is_next(request, outcome)
    return outcome.ok


def advance(request: Request) -> bool:
    """Queue the next round from a closing job, and return whether one was queued.

    A round whose tasks have failed is left for the user to resume.
    """
    if not campaign.is_going(request.root, request.sweep):
        return False
    *_, latest = campaign.rounds(request.root, request.sweep).values()
    if _progress(request, latest.entries) == "unfinished":
        print("The round is unfinished; `python -m hpc.resume` continues the campaign.")
        return False
    return run(request) and campaign.is_going(request.root, request.sweep)


def _start(request: Request, wanted: Campaign) -> Round | None:
    """Return a round that takes over what the sweep has trained, or None to simply go on."""
    root, name = request.root, request.sweep
    earlier = campaign.read(root, name)
    if earlier and earlier.asked == wanted.asked and campaign.rounds(root, name):
        return None
    if name not in layout.sweep_names(root):
        return Round(())
    before = manifest.read(root, name)
    statuses = survey.take(root, name, before.entries).statuses
    finished = [status.entry for status in statuses if status.state == "done"]
    return Round(tuple(next_round.taken_over(wanted.asked, finished, before.is_campaign)))


def _entries_to_train(request: Request) -> tuple[Entry, ...]:
    """Return the entries of the unfinished round, or choose and store a new round.

    If there is no next round, this ends the campaign and returns nothing.
    """
    root, name = request.root, request.sweep
    while campaign.is_going(root, name) and (wanted := campaign.read(root, name)):
        numbered = campaign.rounds(root, name)
        history = list(numbered.values())
        entries = history[-1].entries if history else ()
        if (progress := _progress(request, entries)) == "unfinished":
            return entries
        if progress == "cut short":
            # Half a round would be a biased sample. Its checkpoints wait for a larger budget.
            earlier = (each.entries for each in reversed(history))
            whole = (each for each in earlier if _progress(request, each) == "finished")
            _end(request, "budget", next(whole, ()))
            continue
        if entries:  # From here on, the round's results outlive its files.
            sweep_tables.aggregate(root, Manifest(name, entries, is_campaign=True))
        spent = Ledger(root, name).total()
        choice = next_round.choose(root, name, wanted, history, spent, request.resources)
        if not isinstance(choice, Round):
            _end(request, choice, entries)
            continue
        campaign.add_round(root, name, numbered, choice)
        number = 1 + sum(bool(each.changes) for each in history)
        print(
            f"Round {number}: {campaign_overview.describe_round(choice)}, for about "
            f"{choice.estimate:.2g} device-hours. {spent:.3g} of {wanted.budget:g} are spent.",
            flush=True,
        )
    return ()


def _end(request: Request, why: Ending, entries: tuple[Entry, ...]) -> None:
    if entries:
        manifest.write(request.root, Manifest(request.sweep, entries, is_campaign=True))
    campaign.end(request.root, request.sweep, why)


def _progress(request: Request, entries: Sequence[Entry]) -> _Progress:
    """Survey a round. It is cut short if the budget is spent and none of its tasks is alive."""
    root, name = request.root, request.sweep
    statuses = survey.take(root, name, entries).statuses
    if all(status.state == "done" for status in statuses):
        return "finished"
    wanted = campaign.read(root, name)
    is_spent = wanted is not None and Ledger(root, name).has_run_out(wanted.budget)
    return "cut short" if is_spent and not any(x.is_alive for x in statuses) else "unfinished"
