"""The actions that a submit or resume can take, and how a dry run words each of them.

`decide` chooses them, and `dispatch` carries them out, in the order in which they stand here.
"""

from dataclasses import dataclass

from hpc.jobs.overrides import Overrides
from hpc.jobs.scheduler import Job
from hpc.jobs.survey import Status
from observables.experiment.entry import Entry


@dataclass(frozen=True)
class SaveOverrides:
    """Store the sweep's overrides, which tell live tasks to train more seeds, fewer or none."""

    overrides: Overrides

    def __str__(self) -> str:
        return "update the numbers of seeds that live tasks are to train"


@dataclass(frozen=True)
class FinishFromRelatives:
    """Write the files of conditions whose relatives have already taken every step."""

    statuses: list[Status]

    def __str__(self) -> str:
        return f"finish {len(self.statuses)} conditions from stored logs"


@dataclass(frozen=True)
class CancelJobs:
    """Cancel those of the sweep's jobs that have nothing left to do."""

    jobs: list[Job]
    unwanted: list[Entry]
    """The entries of live tasks that no sweep asks for any more."""

    def __str__(self) -> str:
        return f"stop {len(self.unwanted)} tasks that no sweep asks for, and {len(self.jobs)} jobs"


@dataclass(frozen=True)
class TrainLocally:
    """Train these conditions on this machine, and wait for them."""

    statuses: list[Status]

    def __str__(self) -> str:
        return f"train {len(self.statuses)} conditions on this machine"


@dataclass(frozen=True)
class QueueTasks:
    """Queue tasks on Slurm, for new conditions and for waiting ones that get other resources."""

    new: list[Status]
    moved: list[Status]
    max_running: int
    """How many of them may run at once, beside the sweep's earlier jobs."""
    after: tuple[str, ...] = ()
    """The ids of the jobs that must end before any of them starts."""

    @property
    def statuses(self) -> list[Status]:
        return self.new + self.moved

    def __str__(self) -> str:
        again = f", {len(self.moved)} of them again with the new resources" if self.moved else ""
        return f"queue {len(self.statuses)} conditions{again}"


@dataclass(frozen=True)
class QueueClosingJob:
    """Queue a closing job behind the sweep's tasks, in place of any that is still waiting."""

    def __str__(self) -> str:
        return "queue a closing job"


Action = (
    SaveOverrides | FinishFromRelatives | CancelJobs | TrainLocally | QueueTasks | QueueClosingJob
)
