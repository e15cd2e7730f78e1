"""Running Slurm's commands, and reading their answers. None of them needs Slurm's accounting."""

import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpc.jobs import relay
from observables.support.errors import UserError

BIN_VARIABLE = "GROKFSS_SLURM_BIN"
"""The environment variable that holds the folder of Slurm's programs, if PATH is not to be used."""
TIMEOUT_SECONDS = 60
DEFAULT_MAX_ARRAY = 1_001
_SLOW_SECONDS = 5
# The most that go into one command line.
_MOST_NAMES = 100
_MOST_IDS = 1_000
# A task that is told to stop has little time, so it asks a few times and never waits long.
_PAUSES_IN_A_TASK = (1, 3)
_TIMEOUT_IN_A_TASK = 8
_LIVE_STATES = ("RUNNING", "SIGNALING", "SUSPENDED", "STOPPED", "RESIZING", "CONFIGURING")
_IF_SHADOWED = (
    "If this squeue is a site's stand-in, set slurm_bin in the site profile to the folder of "
    "Slurm's own programs, and run `python -m hpc.resume` with --site"
)


class SchedulerError(UserError):
    """A Slurm command failed, timed out, or gave an answer that cannot be read."""


class Address(NamedTuple):
    """What identifies a launch's jobs in the queue.

    It uses the jobs' name, which is known even if `sbatch` never answered with an id.
    """

    name: str
    cluster: str = ""
    uid: int | None = None

    @property
    def is_another_users(self) -> bool:
        return self.uid not in (None, os.getuid())


@dataclass(frozen=True)
class Job:
    """One line of `squeue`: a job, or one task of an array. In any state, it counts as alive."""

    id: str
    state: str
    name: str
    reason: str = ""
    cluster: str = ""

    @property
    def array_id(self) -> str:
        array, _, _ = self.id.partition("_")
        return array

    @property
    def is_ending(self) -> bool:
        return self.state == "COMPLETING"

    @property
    def task(self) -> int | None:
        """Return its index in its array. None for a plain job, or a range like `56_[1-9%2]`."""
        _, _, task = self.id.partition("_")
        return int(task) if task.isdigit() else None


def program_path(name: str) -> str:
    """Return what to run for one of Slurm's programs."""
    return str(Path(os.environ.get(BIN_VARIABLE, ""), name))


def holds_programs(folder: str) -> bool:
    """Whether Slurm's programs are in this folder or, if it is empty, on PATH."""
    return shutil.which(Path(folder, "sbatch")) is not None


def has_programs() -> bool:
    """Whether this process can run Slurm's programs by itself, without a relay."""
    return holds_programs(os.environ.get(BIN_VARIABLE, ""))


def is_installed() -> bool:
    return relay.is_in_use() or has_programs()


def live_jobs(addresses: Iterable[Address]) -> list[Job]:
    """Return the queued and running jobs at these addresses, with one `squeue` for each cluster."""
    by_cluster = defaultdict(list)
    jobs = []
    for address in addresses:
        by_cluster[address.cluster].append(address)
    for cluster, there in by_cluster.items():
        names = {address.name for address in there}
        uids = {address.uid for address in there}
        filters = [] if None in uids else [f"--user={','.join(map(str, uids))}"]
        if len(names) <= _MOST_NAMES:
            filters.append(f"--name={','.join(sorted(names))}")
        jobs += [job for job in _queue(cluster, *filters) if job.name in names]
    return jobs


def holds_its_allocation(job_id: str, cluster: str) -> bool:
    """Whether the job lives on, and is neither cancelled nor being requeued by Slurm itself."""
    listing = _run_in_a_task(cluster, *_squeue("-j", job_id))
    return any(job.state in _LIVE_STATES for job in _jobs_in(listing, cluster))


def submit(script: Path, environment: Mapping[str, str]) -> str:
    """Run `sbatch` on a script, which names its own cluster, and return the job's id."""
    waiting = "sbatch is slow, as when Slurm's queue is full. Ctrl-C is safe; resume later."
    notice = threading.Timer(_SLOW_SECONDS, print, [waiting], {"file": sys.stderr})
    notice.start()
    try:
        answer = _run("", "sbatch", str(script), environment=environment)
    finally:
        notice.cancel()
    if not (match := re.search(r"Submitted batch job (\d+)", answer)):
        raise SchedulerError(f"sbatch named no job: {' '.join(answer.split())}")
    return match[1]


def requeue(job_id: str, cluster: str) -> None:
    _run_in_a_task(cluster, "scontrol", "requeue", job_id)


def cancel(jobs: Collection[Job], whole_arrays: bool = True) -> None:
    """Cancel these jobs and, with `whole_arrays`, the other tasks of their arrays too.

    Raises `SchedulerError` if Slurm refuses, as it does for another user's jobs.
    """
    for cluster in {job.cluster for job in jobs}:
        there = [job for job in jobs if job.cluster == cluster]
        ids = sorted({job.array_id if whole_arrays else job.id for job in there})
        for start in range(0, len(ids), _MOST_IDS):
            chunk = ids[start : start + _MOST_IDS]
            try:
                _run(cluster, "scancel", *chunk)
            except SchedulerError:
                # It also complains of jobs that have just ended. --quiet would hide refusals too.
                left = live_jobs(Address(job.name, cluster) for job in there)
                going = [job for job in left if not job.is_ending]
                if any(job.id in chunk or job.array_id in chunk for job in going):
                    raise


def max_array_size(cluster: str) -> int:
    """Return the most tasks that an array may have, or Slurm's default if the site hides it."""
    try:
        config = _run(cluster, "scontrol", "show", "config")
    except SchedulerError:
        return DEFAULT_MAX_ARRAY
    limits = re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)
    return min(map(int, limits), default=DEFAULT_MAX_ARRAY)


def _queue(cluster: str, *filters: str) -> list[Job]:
    try:
        listing = _run(cluster, *_squeue(*filters))
    except SchedulerError as error:
        if re.search("usage|unrecogni[sz]ed|(invalid|unknown) option", str(error), re.IGNORECASE):
            raise SchedulerError(f"{error}. {_IF_SHADOWED}") from error
        raise
    return _jobs_in(listing, cluster)


def _squeue(*filters: str) -> list[str]:
    return ["squeue", "-h", "-r", "-a", *filters, "-o", "%i|%T|%j|%r"]


def _jobs_in(listing: str, cluster: str) -> list[Job]:
    lines = (line.strip() for line in listing.splitlines() if not line.startswith("CLUSTER: "))
    rows = [line.split("|", 3) for line in lines if line]
    if any(len(row) != 4 for row in rows):
        raise SchedulerError(
            f"squeue gave an answer that cannot be read: {listing[:200]!r}. {_IF_SHADOWED}"
        )
    return [Job(job_id, state, name, reason, cluster) for job_id, state, name, reason in rows]


def _run_in_a_task(cluster: str, *command: str) -> str:
    """Run a command for a task that is about to end, and try again if it fails."""
    for pause in _PAUSES_IN_A_TASK:
        try:
            return _run(cluster, *command, timeout=_TIMEOUT_IN_A_TASK)
        except SchedulerError:
            time.sleep(pause)
    return _run(cluster, *command, timeout=_TIMEOUT_IN_A_TASK)


def _run(
    cluster: str,
    program: str,
    *arguments: str,
    environment: Mapping[str, str] = os.environ,
    timeout: float = 0,
) -> str:
    """Run one Slurm command and return its output. Raises `SchedulerError` if it fails."""
    # A user's SQUEUE_STATES or SLURM_CLUSTERS would hide living jobs.
    hiding = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS")
    env = {name: value for name, value in environment.items() if not name.startswith(hiding)}
    where = [f"--clusters={cluster}"] if cluster else []
    command = [program_path(program), *where, *arguments]
    timeout = timeout or TIMEOUT_SECONDS
    try:
        # A site's filter may print its refusal on either stream.
        if relay.is_in_use():
            result = relay.run(command, env, timeout)
        else:
            result = subprocess.run(
                command, capture_output=True, env=env, timeout=timeout, check=False
            )
    except OSError as error:
        raise SchedulerError(f"{program} failed: {error}") from error
    except subprocess.TimeoutExpired as error:
        said = _words(error.stdout, error.stderr)
        raise SchedulerError(f"{program} timed out after {timeout:g} s. {said}") from error
    # scancel may exit with 0 although it was refused a job.
    if result.returncode or (program == "scancel" and b"error" in result.stderr):
        raise SchedulerError(f"{program} failed: {_words(result.stdout, result.stderr)}")
    return result.stdout.decode(errors="replace")


def _words(*streams: bytes | None) -> str:
    return " ".join(b" ".join(filter(None, streams)).decode(errors="replace").split())[-2_000:]
