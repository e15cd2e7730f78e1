"""Counting the device-hours that a campaign spends, and stopping its tasks when they are gone.

Each run of a job, and each local run, has a meter, which rewrites a record of its own as a
heartbeat. A record is written ahead of the time that it covers. So a job that is killed is not
undercounted, and jobs that run side by side see each other's hours before the budget is gone.

A purge takes old files first, and a job's record is old soon after the job has ended. So whoever
writes a record also rewrites the ledger's file, which has a line for every record. Of two such
rewrites at once one is lost, but the records themselves are still there for the next.

A Slurm job's meter is `meter.sh`, because it must count from the script's first line, when there
may be no Python yet. It follows the same rules as `LocalMeter`. Neither lets anything train
while it cannot keep its record.
"""

import json
import math
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hpc.campaign.rounds import read_rounds
from hpc.jobs.causes import BUDGET_SPENT
from hpc.jobs.meter import Meter
from hpc.sweeps import campaign_record
from observables.store import atomic, fresh, layout, records
from observables.support.errors import UserError

_READINGS = 500
"""The number of heartbeats in the time that one device would take to spend the whole budget."""
_SHORTEST_INTERVAL = 0.2
_LONGEST_INTERVAL = 30
_SECONDS_TO_STOP = 1
SECONDS_TO_SAVE = 30
"""A task that has not ended this long after its meter told it to stop is killed."""


class Record(NamedTuple):
    """The device-hours of one run of a job."""

    hours: float
    is_final: bool
    """Whether the job has ended, so that the record will not change again."""
    stopped_at: float
    """The budget that stopped the job, or 0 if none did."""


class Ledger:
    """Adds up the records of all of a campaign's jobs, and keeps a copy of them in one file."""

    def __init__(self, root: Path, sweep: str) -> None:
        self._root = root
        self._sweep = sweep
        self._folder = layout.spent(root, sweep)
        self._file = layout.ledger(root, sweep)
        self._records: dict[str, Record] = {}

    def total(self) -> float:
        self._read()
        return self._hours()

    def has_run_out(self, budget: float) -> bool:
        """Whether this budget is spent, or has already stopped a job."""
        if self.total() >= budget:
            return True
        return any(record.stopped_at >= budget for record in self._records.values())

    def enter(self, job: str, record: Record) -> None:
        """Write a job's record, and its copy."""
        atomic.replace(self._folder / f"{job}.json", json.dumps(record._asdict()))
        self._read()
        self._write_file()

    def restore(self) -> None:
        """Write again whatever a purge has taken. Afterwards the records' folder exists."""
        self._read()
        fresh.make_folder(self._folder)
        present = fresh.names(self._folder)
        for job, record in self._records.items():
            name = f"{job}.json"
            # The file may be a stranger's, so a name in it must not lead out of the folder.
            if name not in present and re.fullmatch(r"[\w-]+", job):
                with suppress(FileExistsError):
                    atomic.create(self._folder / name, json.dumps(record._asdict()))
        self._write_file()

    def _hours(self) -> float:
        return sum(record.hours for record in self._records.values())

    def _write_file(self) -> None:
        lines = ({"job": job, **record._asdict()} for job, record in self._records.items())
        atomic.replace(self._file, "".join(f"{json.dumps(line)}\n" for line in lines))

    @fresh.listing_once()
    def _read(self) -> None:
        has_file = self._read_file()
        for path in fresh.find(self._folder, "[!.]*.json"):
            known = self._records.get(path.stem)
            if not (known and known.is_final):
                cure = f"delete it, since {self._file.name} has a copy"
                with suppress(FileNotFoundError):  # A purge is at work.
                    self._records[path.stem] = records.read(path, _record, cure)
        if not has_file:
            self._add_lost_hours()

    def _read_file(self) -> bool:
        """Take in the copies of the records, and return whether their file is there."""
        try:
            for line in map(json.loads, fresh.read_bytes(self._file).splitlines()):
                record = _record(line)
                if record.is_final or line["job"] not in self._records:
                    self._records[str(line["job"])] = record
        except FileNotFoundError:
            return False
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"cannot read {self._file} ({error}); delete it, since it is a copy of "
                f"{self._folder}"
            ) from error
        return True

    def _add_lost_hours(self) -> None:
        """Count what the rounds say was spent, as far as no record accounts for it any more."""
        rounds = read_rounds(self._root, self._sweep).values()
        lost = max((known.spent_before for known in rounds), default=0) - self._hours()
        if lost > 0:
            self._records.setdefault("lost", Record(lost, is_final=True, stopped_at=0))


def _record(document: dict[str, Any]) -> Record:
    hours = float(document["hours"])
    return Record(hours, bool(document["is_final"]), float(document["stopped_at"]))


class LocalMeter(Meter):
    """Keeps a local run's record up to date, and notices when the campaign's budget runs out.

    Unless the sweep is a campaign, nothing is written. Making one raises `UserError` if its record
    cannot be written.
    """

    def __init__(self, root: Path, sweep: str) -> None:
        self._root = root
        self._sweep = sweep
        self._ledger = Ledger(root, sweep)
        self._job = secrets.token_hex(8)
        self._seconds = 0.0
        self._stopped_at = 0.0
        self._budget = 0.0
        self._counted = time.monotonic()
        self._due = self._counted
        self._failing_since = math.inf
        self._deadline = math.inf
        self._stamp = 0
        self._is_on = campaign_record.exists(root, sweep)
        if self._is_on:
            try:
                self._read_budget()
                self._write(0, is_final=False)
            except OSError as error:
                raise UserError(f"{_no_record(error)}; mend that, and resume") from error

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def count(self, devices: int) -> None:
        """Add the time since the last call, for this many devices, and write the record if due."""
        now = time.monotonic()
        self._seconds += devices * (now - self._counted)
        self._counted = now
        if not self._is_on or now < self._due or self.has_run_out:
            return
        with suppress(OSError):  # The budget that was last read holds.
            self._read_budget()
        interval = 3600 * self._budget / _READINGS
        interval = min(max(interval, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)
        self._due = now + interval
        ahead = devices * (2 * interval + _SECONDS_TO_STOP)
        try:
            self._write(self._seconds + ahead, is_final=False)
            self._failing_since = math.inf
            if self._ledger.has_run_out(self._budget):
                self._stopped_at = self._budget
                self._stop(BUDGET_SPENT)
        except OSError as error:
            self._failing_since = min(self._failing_since, now)
            if now - self._failing_since >= interval:  # Its last record covers no more.
                self._stop(_no_record(error))

    def close(self) -> None:
        if self._is_on:
            with suppress(OSError):  # The record that was written ahead stands.
                self._write(self._seconds, is_final=True)

    def _stop(self, reason: str) -> None:
        self.stop_reason = reason
        self._deadline = time.monotonic() + SECONDS_TO_SAVE

    def _read_budget(self) -> None:
        """Take the budget as it is now. The user may change it at any time."""
        stamp = layout.campaign(self._root, self._sweep).stat().st_mtime_ns
        if stamp != self._stamp and (stored := campaign_record.read(self._root, self._sweep)):
            self._budget = stored.budget
            self._stamp = stamp

    def _write(self, seconds: float, is_final: bool) -> None:
        # A root that was moved is not made again. The workers stop, and say why.
        if fresh.exists(layout.sweep(self._root, self._sweep)):
            self._ledger.enter(self._job, Record(seconds / 3600, is_final, self._stopped_at))


def _no_record(error: OSError) -> str:
    return f"the campaign's meter cannot keep its record ({error}), so nothing trains"
