"""What must change for a sweep. Submit and resume both carry out what is decided here.

It compares three records: what is asked for (the manifest), what was launched (launches and
claims), and what Slurm says.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hpc.config.resources import Resources
from hpc.jobs import claims, overrides, survey
from hpc.jobs.claims import Holder
from hpc.jobs.launch import Launch, Tasks
from hpc.jobs.overrides import SLURM, AllOverrides, Overrides, place_of
from hpc.jobs.scheduler import Job
from hpc.jobs.survey import Status, Survey
from observables.files import manifest
from observables.files.manifest import Entry


@dataclass(frozen=True)
class Strays:
    """Of the sweep's own launches."""

    unwanted: list[Entry]
    """Conditions in live tasks that no sweep asks for any more."""
    jobs: list[Job]
    """Those with nothing left to do."""


class Reconciliation:
    def __init__(self, root: Path, sweep: str, entries: Sequence[Entry]) -> None:
        """`entries` are the part of the sweep that is submitted now."""
        self._root, self._sweep = root, sweep
        self._tasks: dict[str, Tasks] = {}
        self.found: Survey = survey.take(root, sweep, entries)

    def to_launch(self, retrain: bool) -> list[Status]:
        statuses = self.found.statuses
        return [each for each in statuses if each.needs_launch or (retrain and each.outlived_file)]

    def to_move(self, resources: Resources) -> list[Status]:
        """The sweep's own tasks that are still waiting, for other resources than these."""
        return [
            each
            for each in self.found.statuses
            if each.launch and each.launch.sweep == self._sweep and self._waits(each.jobs)
            if self._tasks_of(each.launch).resources != resources
        ]

    @property
    def has_waiting_closing_job(self) -> bool:
        return any(self._waits([job]) for job in self.found.closing_jobs)

    def closing_job_must_move(self, resources: Resources) -> bool:
        closing = self.found.closing_jobs.items()
        return any(
            self._waits([job]) and self._tasks_of(x).resources != resources for job, x in closing
        )

    def overrides(self) -> Overrides:
        """Wherever a live task would train other seeds than the sweep asks for."""
        asked: dict[str, int] = defaultdict(int)
        for entry in manifest.read(self._root, self._sweep).entries:
            asked[entry.condition.key] = max(entry.seeds, asked[entry.condition.key])
        result: Overrides = defaultdict(dict)
        # What earlier submissions wished stands, as far as the sweep still asks for it.
        places = {SLURM, *map(place_of, self._live_launches)}
        settled = {each.claim.key for each in self.found.statuses if not each.is_alive}
        for place, earlier in overrides.read(self._root, self._sweep).items():
            for key, seeds in earlier.items():
                if place in places and key not in settled and (kept := min(seeds, asked[key])):
                    result[place][key] = kept
        for launch in self._own_live_launches:
            for entry in self._tasks_of(launch).entries:
                if asked[key := entry.condition.key] < entry.seeds:
                    result[place_of(launch)][key] = asked[key]
        for each in self.found.statuses:
            if each.launch:
                wishes, key = result[place_of(each.launch)], each.claim.key
                launched = self._tasks_of(each.launch).entries[each.task].seeds
                # Another sweep may come to want less of its own launch, so it is always told.
                if each.launch.sweep != self._sweep or each.entry.seeds > wishes.get(key, launched):
                    wishes[key] = max(each.entry.seeds, wishes.get(key, 0))
        return {place: wishes for place, wishes in result.items() if wishes}

    def strays(self) -> Strays:
        entries = {x: self._tasks_of(x).entries for x in self._own_live_launches}
        held = claims.latest(self._root, [e.condition.key for own in entries.values() for e in own])
        wishes, unwanted, jobs = AllOverrides(self._root), [], []
        for launch, own in entries.items():
            needed = set()
            for task, entry in enumerate(own):
                if held[entry.condition.key].holder() != Holder(launch.folder, task):
                    continue
                if wishes.seeds(launch, entry):
                    needed.add(task)
                elif self._is_alive(launch, task):
                    unwanted.append(entry)
            for job in self.found.liveness.jobs(launch):
                has_work = bool(needed) if job.task is None else job.task in needed
                if not has_work and job.state != "COMPLETING":
                    jobs.append(job)
        return Strays(unwanted, jobs)

    @cached_property
    def _live_launches(self) -> list[Launch]:
        liveness = self.found.liveness
        live = (x for x in liveness.launches if liveness.jobs(x) or liveness.is_presumed_alive(x))
        return [launch for launch in live if launch.kind != "report"]

    @property
    def _own_live_launches(self) -> list[Launch]:
        return [launch for launch in self._live_launches if launch.sweep == self._sweep]

    def _is_alive(self, launch: Launch, task: int) -> bool:
        attempt, liveness = launch.attempt(task), self.found.liveness
        has_process = bool(liveness.jobs(launch, task)) or liveness.is_presumed_alive(launch)
        return has_process and not (attempt and attempt.is_final)

    def _tasks_of(self, launch: Launch) -> Tasks:
        if launch.name not in self._tasks:
            self._tasks[launch.name] = launch.tasks()
        return self._tasks[launch.name]

    @staticmethod
    def _waits(jobs: Sequence[Job]) -> bool:
        return bool(jobs) and all(job.state == "PENDING" for job in jobs)
