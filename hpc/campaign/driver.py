"""Running a campaign, round after round, until it ends or Slurm has its tasks.

No process stays in charge. A submit, a resume and a closing job each read the campaign's history,
and carry out what `history.next_action` says.
"""

import dataclasses
import time
from collections.abc import Iterable
from contextlib import nullcontext
from functools import partial

from fss.data import sweep_tables
from hpc.campaign import edits, next_round, overview
from hpc.campaign.history import Choose, End, History, Settle, Train, next_action
from hpc.campaign.rounds import Round, store_rounds
from hpc.campaign.spending import Ledger, LocalMeter
from hpc.jobs import survey
from hpc.jobs.launch import Launch, find_launches
from hpc.jobs.survey import Status
from hpc.run import decide, dispatch
from hpc.run.dispatch import Outcome
from hpc.run.request import Request
from hpc.sweeps import campaign_record
from hpc.sweeps.campaign_record import Campaign
from observables.experiment.entry import Entry
from observables.store import archive
from observables.support.amounts import rounded
from observables.support.errors import UserError

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0


def submit(request: Request, wanted: Campaign) -> bool:
    """Begin a campaign, or give one another budget, question or sweep file."""
    dispatch.check_for_slurm(request.resources)
    edit = edits.plan(request.root, request.sweep, wanted)
    if not edit.history.wanted:
        _next_entries(request, edit.history)  # It refuses a budget that pays for nothing.
    entries = edit.history.wanted
    dispatch.make_way(dataclasses.replace(request, entries=entries), entries)
    if edit.notice:
        print(edit.notice, flush=True)
    edits.apply(request.root, request.sweep, edit)
    return _Driver(request).run()


def preview(request: Request, wanted: Campaign) -> tuple[Request, tuple[Entry, ...]]:
    """Return the request and the entries of the round that a submit would train first.

    Nothing is written.
    """
    edit = edits.plan(request.root, request.sweep, wanted)
    if edit.notice:
        print(edit.notice)
    entries = _next_entries(request, edit.history)
    print(
        f"{request.sweep} is a campaign of at most {wanted.budget:g} device-hours. Only its next "
        "round is shown, since each later one depends on the results.",
        *overview.describe_axes(wanted.axes),
    )
    return dataclasses.replace(request, entries=entries), entries


def resume(request: Request) -> bool:
    """Go on with a campaign. One that has ended for any reason but a cancel stays ended."""
    driver = _Driver(request)
    if campaign_record.ending(request.root, request.sweep) != "cancelled":
        return driver.run()
    campaign_record.reopen(request.root, request.sweep)
    ok = False
    try:
        ok = driver.run()
    finally:
        if (
            not ok
            and request.resources.site
            and campaign_record.is_going(request.root, request.sweep)
        ):
            _, statuses = driver.read()
            if not any(status.jobs for status in statuses):  # Slurm has taken nothing.
                campaign_record.end(request.root, request.sweep, "cancelled")
    return ok


def advance(request: Request) -> bool:
    """Go on from a closing job, and return whether another closing job now waits in the queue.

    What the campaign's own tasks have left unfinished is left for the user to resume.
    """
    driver = _Driver(request)
    folders = {launch.folder for launch in find_launches(request.root, request.sweep)}
    _, statuses = driver.read()
    for status in statuses:
        holder = status.claim.holder() if status.needs_launch else None
        if holder and holder.launch_folder in folders:
            driver.tried.add(status.entry)
    driver.run()
    return driver.is_queued


def _next_entries(request: Request, history: History) -> tuple[Entry, ...]:
    """Return the entries of the open round, or else of the round that would be chosen."""
    statuses = survey.take(request.root, request.sweep, history.wanted).statuses
    if isinstance(next_action(history, statuses), Settle):
        history = history.followed_by(Round(history.wanted))
    if history.open_round:
        return history.wanted
    choice = next_round.choose(request.root, request.sweep, history, request.resources)
    if isinstance(choice, Round):
        return choice.entries
    if not history.results:
        raise UserError(
            f"a budget of {history.campaign.budget:g} device-hours, of which "
            f"{rounded(history.spent)} are spent, does not pay for a few seeds at the smallest "
            "size; raise it, or lower max_steps"
        )
    return history.results


class _Driver:
    """Carries out a campaign's actions in this process, for as long as any is left to it."""

    def __init__(self, request: Request) -> None:
        self._root = request.root
        self._name = request.sweep
        start_meter = partial(LocalMeter, request.root, request.sweep)
        self._request = dataclasses.replace(request, start_meter=start_meter)
        self._outcome = Outcome(ok=True, needs_watching=False)
        self._pause = _FIRST_PAUSE
        self.tried: set[Entry] = set()
        """The entries that this process must not launch again, so that a failure is no loop."""
        self.is_queued = False
        """Whether a new closing job will go on with the campaign."""

    def read(self) -> tuple[History, list[Status]]:
        history = History.read(self._root, self._name)
        return history, survey.take(self._root, self._name, history.wanted).statuses

    def run(self) -> bool:
        """Go on until the campaign ends, waits for Slurm or fails. Returns False if it fails."""
        resources = self._request.resources
        # Between two local rounds, this is how a cancel finds the process.
        itself = Launch.new(self._root, self._name, "local")
        with nullcontext() if resources.site else itself.owned([], resources):
            while self._take_an_action():
                pass
        if campaign_record.ending(self._root, self._name):
            print(overview.describe_ending(self._root, self._name))
        dispatch.say_what_is_next(self._request, self._outcome)
        return self._outcome.ok

    def _take_an_action(self) -> bool:
        """Carry out the next action, and return whether this process has more to do."""
        root = self._root
        name = self._name
        history, statuses = self.read()
        Ledger(root, name).restore()
        store_rounds(root, name, history.rounds)  # Some may stand in for lost ones.
        action = next_action(history, statuses)
        if isinstance(action, Settle):
            settled = history.followed_by(Round(history.wanted))
            # From here on, the round's results outlive its files.
            sweep_tables.aggregate(root, settled.manifest(name))
            store_rounds(root, name, settled.rounds)
            return True
        if history.wanted:
            archive.store(root, history.manifest(name))
        if self._request.retrain:
            if not history.has_run_out:
                self._launch(status for status in statuses if status.outlived_file)
            self._request = dataclasses.replace(self._request, retrain=False)
            return True
        match action:
            case Choose():
                self._choose(history)
            case End():
                campaign_record.end(root, name, "budget")
            case Train(unfinished):
                return self._train(unfinished)
        return action is not None

    def _choose(self, history: History) -> None:
        choice = next_round.choose(self._root, self._name, history, self._request.resources)
        if not isinstance(choice, Round):
            campaign_record.end(self._root, self._name, choice)
            return
        store_rounds(self._root, self._name, history.followed_by(choice).rounds)
        self.tried.clear()
        number = len(history.proposals) + 1
        changes = overview.describe_round(choice, history.campaign.axes)
        print(
            f"Round {number}: {changes}, for about {rounded(choice.estimate)} device-hours. "
            f"{rounded(history.spent)} of {history.campaign.budget:g} are spent.",
            flush=True,
        )

    def _train(self, unfinished: list[Status]) -> bool:
        """Launch what is due, or wait for other sweeps. Returns whether to read the state again."""
        alive = [status for status in unfinished if status.is_alive]
        idle = [status for status in unfinished if not status.is_alive]
        due = [status for status in idle if status.entry not in self.tried]
        shared = [status for status in alive if status.launch and status.launch.sweep != self._name]
        resources = self._request.resources
        if resources.site:
            jobs = [job for status in alive for job in status.jobs]
            if due or decide.ids_to_wait_for(jobs, resources):
                self._launch(due + alive)
                self.is_queued = self._outcome.needs_watching and self._outcome.ok
                return not self._outcome.needs_watching  # Relatives may have finished them all.
        elif due:
            self._launch(due)
            return True
        elif shared:
            self.tried -= {status.entry for status in shared}
            self._wait(len(shared))
            return True
        if alive:
            print(f"{self._name}: {len(alive)} conditions are queued or running.")
        else:
            print("The round is unfinished; `python -m hpc.resume` continues the campaign.")
        self._outcome = Outcome(self._outcome.ok and bool(alive), needs_watching=True)
        return False

    def _launch(self, statuses: Iterable[Status]) -> None:
        if entries := [status.entry for status in statuses]:
            self._outcome = dispatch.carry_out(dataclasses.replace(self._request, entries=entries))
            self.tried.update(entries)
            self._pause = _FIRST_PAUSE

    def _wait(self, count: int) -> None:
        if self._pause == _FIRST_PAUSE:
            print(f"Waiting for {count} conditions that another sweep is training.", flush=True)
        time.sleep(self._pause)
        self._pause = min(1.5 * self._pause, _LONGEST_PAUSE)
