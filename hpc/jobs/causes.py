"""Explaining why Slurm does not start a job, or why it ended one, with the cure for each cause."""

import re
from pathlib import Path

from hpc.jobs.launch import Attempt
from hpc.jobs.scheduler import Job

HOST_LINE = "grokfss job on "
"""Each attempt's batch script prints this first, followed by its host."""

_RESUME = "`python -m hpc.resume`"
# Slurm's reason codes that waiting does not mend. The first that matches counts.
_CURES = {
    "PartitionTimeLimit|Max(Wall|Time)": (
        f"it asks for too much time; run {_RESUME} with a lower --time"
    ),
    "Held|held": "it is held; run `scontrol release` on it, or hpc.cancel and then resume",
    "Invalid(Account|QOS)|(Account|QOS)NotAllowed": (
        f"mend the account or qos in the site profile, and run {_RESUME} with --site"
    ),
    "Partition(Down|Inactive)": (
        f"the partition starts no jobs; wait, or run {_RESUME} with another --partition"
    ),
    "Partition(Config|NodeLimit)|BadConstraints|PerJob|PerNode|QOSMin": (
        f"no node may give what it asks for; mend the site profile, and run {_RESUME} with --site"
    ),
    "ReqNodeNotAvail": (
        f"its nodes are down or reserved; wait, or run {_RESUME} with a lower --time"
    ),
    "Minutes": "the allocation's hours do not cover it; ask for more, or lower --time",
    "DependencyNeverSatisfied": "run `python -m hpc.cancel`, and then resume",
}
_OUT_OF_MEMORY = re.compile(r"oom.kill|: out of memory|exceeded .*memory limit", re.IGNORECASE)


def of_waiting(job: Job) -> str:
    """Return Slurm's reason for not starting this job, with its cure if waiting is none."""
    if job.reason in ("", "None"):
        return ""
    cures = (cure for pattern, cure in _CURES.items() if re.search(pattern, job.reason))
    return ": ".join(filter(None, (f"Slurm says {job.reason}", next(cures, ""))))


def log_tail(path: Path | None, lines: int) -> list[str]:
    if path is None or not path.exists():
        return []
    return path.read_text(errors="replace").splitlines()[-lines:]


def of_ending(job_log: Path, recorded: Attempt | None) -> Attempt | None:
    """Work out from its log how a task ended that was stopped, or that recorded no outcome.

    `recorded` is the task's own last record. Returns None if the task never started.
    """
    if recorded is None and not job_log.exists():
        return None
    lines = log_tail(job_log, 1_000)
    starts = [place for place, line in enumerate(lines) if line.startswith(HOST_LINE)]
    latest = lines[max(starts, default=0) :]
    hosts = (line.removeprefix(HOST_LINE) for line in latest if line.startswith(HOST_LINE))
    host, ending = recorded.host if recorded else next(hosts, ""), "\n".join(latest[-10:])
    if _OUT_OF_MEMORY.search(ending):
        cure = f"raise mem under [sbatch] in the site profile, and run {_RESUME} with --site"
        return Attempt(host, "failed", f"Slurm killed it because it ran out of memory; {cure}")
    if recorded and recorded.state != "running":
        return recorded
    if said := re.findall(r"\] failed: (.*)", ending):  # The disk was full, or the root was moved.
        return Attempt(host, "failed", said[-1])
    if recorded or re.search("CANCELLED|Killed|Terminated", ending):
        return Attempt(host, "interrupted", "killed")
    return Attempt(host, "failed", "the task ended before training began")
