"""Questions and orders to Slurm, other than `sbatch`. Nothing here needs accounting."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from observables.support.errors import UserError

TIMEOUT_SECONDS = 60
DEFAULT_MAX_ARRAY = 1_001


class SchedulerError(UserError):
    pass


@dataclass(frozen=True)
class Job:
    """A line of `squeue`. Whatever it lists counts as alive, in any state."""

    id: str
    state: str
    name: str

    @property
    def array_id(self) -> str:
        return self.id.partition("_")[0]

    def covers(self, index: int) -> bool:
        """An id that is not plainly one task's, such as `56_[1-9%2]`, may be any task's."""
        task = self.id.partition("_")[2]
        return not task.isdigit() or int(task) == index


def is_installed() -> bool:
    return shutil.which("sbatch") is not None


def live_jobs(names: Collection[str]) -> list[Job]:
    if not names:
        return []
    listing = _run("squeue", "-h", "-r", "-a", f"--name={','.join(names)}", "-o", "%i|%T|%j")
    rows = [line.strip().split("|") for line in listing.splitlines() if line.strip()]
    if any(len(row) != 3 for row in rows):
        raise SchedulerError(f"squeue gave an answer that cannot be read: {listing[:200]!r}")
    return [Job(*row) for row in rows]


def is_running(job_id: str) -> bool:
    return _run("squeue", "-h", "-r", "-a", "-j", job_id, "-o", "%T").split() == ["RUNNING"]


def requeue(job_id: str) -> None:
    _run("scontrol", "requeue", job_id)


def cancel(jobs: Collection[Job]) -> None:
    if jobs:
        _run("scancel", "--quiet", *sorted({job.array_id for job in jobs}))


def max_array_size() -> int:
    """The most tasks in one array, or Slurm's default where the site does not tell."""
    try:
        config = _run("scontrol", "show", "config")
    except SchedulerError:
        return DEFAULT_MAX_ARRAY
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return max(1, min(map(int, limits), default=DEFAULT_MAX_ARRAY))


def _run(*command: str) -> str:
    # A user's SQUEUE_STATES or SCANCEL_PARTITION would hide living jobs.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        result = subprocess.run(
            command, capture_output=True, text=True, env=env, timeout=TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SchedulerError(f"{command[0]} failed: {error}") from error
    if result.returncode:
        raise SchedulerError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
