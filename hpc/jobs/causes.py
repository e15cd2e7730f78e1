"""Explaining why Slurm does not start a job, or why it ended one, with the cure for each cause."""

import re
from pathlib import Path

from hpc.jobs.launch import Attempt
from hpc.jobs.scheduler import Job
from observables.store import fresh

HOST_LINE = "grokfss job on "
"""Each attempt's batch script prints this first, followed by its host."""

_RESUME = "`python -m hpc.resume`"
_LOWER_TIME = f"run {_RESUME} with a lower --time"
_MEND_PROFILE = f"the site profile, and run {_RESUME} with --site"
_HELD = "it is held; run `scontrol release` on it, or hpc.cancel and then resume"
_NOT_ALLOWED = f"mend the account or qos in {_MEND_PROFILE}"
_NODES_AWAY = f"its nodes are down or reserved; wait, or {_LOWER_TIME}"
# Slurm's reason codes that need explaining. The first pattern that is found in a code counts.
_CURES = {
    "RunMin": "running jobs hold all the minutes that may run at once; it starts when some end",
    "PartitionTimeLimit|Max(Wall|Time)|MinutesPerJob": f"it asks for too much time; {_LOWER_TIME}",
    "DeadLine": f"it cannot end before its deadline; take that out of {_MEND_PROFILE}",
    "JobHeldAdmin": "an administrator has held it, and only one can release it; ask them why",
    "Held|JobHold": _HELD,
    "Invalid(Account|QOS)|(Account|QOS)NotAllowed": _NOT_ALLOWED,
    "Reservation(Deleted|Invalid)": f"its reservation is gone or not yours; mend {_MEND_PROFILE}",
    "Partition(Down|Inactive)": (
        f"the partition starts no jobs; wait, or run {_RESUME} with another --partition"
    ),
    "MaxMemPerLimit": f"it asks for more memory than is allowed; lower that in {_MEND_PROFILE}",
    "Partition(Config|NodeLimit)|BadConstraints|PerJob|PerNode|QOSMin": (
        f"no node may give what it asks for; mend {_MEND_PROFILE}"
    ),
    "ReqNodeNotAvail": _NODES_AWAY,
    "Minutes": "the allocation's hours do not cover it; ask for more, or lower --time",
    "DependencyNeverSatisfied": "run `python -m hpc.cancel`, and then resume",
}
# The same for the sentences that Slurm gives in place of some codes.
_CURES_OF_SENTENCES = {
    "requeued (in )?held": _HELD,
    "(account|QOS) not permitted": _NOT_ALLOWED,
    "^Nodes required for job are DOWN": _NODES_AWAY,
    "^Reservation .* (was deleted|is invalid)": _CURES["Reservation(Deleted|Invalid)"],
}
# Only Slurm's own words. A log may also say that a GPU or an allocator is out of memory.
_OUT_OF_MEMORY = re.compile(
    r"oom.kill|tasks? [\d,-]+: out of memory|exceeded .*memory limit", re.IGNORECASE
)
BUDGET_SPENT = "the campaign's budget is spent"
"""`meter.sh` prints this when it stops a job."""


def explain_waiting(job: Job) -> str:
    """Return Slurm's reason for not starting this job, with its cure if there is one."""
    if job.reason in ("", "None"):
        return ""
    code = re.match(r"\w+(?=,|$)", job.reason)  # Details, such as nodes' names, may follow it.
    cures = _CURES if code else _CURES_OF_SENTENCES
    text = code[0] if code else job.reason
    for pattern, cure in cures.items():
        if re.search(pattern, text):
            return f"Slurm says {job.reason}: {cure}"
    return f"Slurm says {job.reason}"


def log_tail(path: Path | None, lines: int) -> list[str]:
    if path is None or not fresh.exists(path):
        return []
    return path.read_text(errors="replace").splitlines()[-lines:]


def explain_ending(job_log: Path, recorded: Attempt | None) -> Attempt | None:
    """Work out from its log how a task ended that was stopped, or that recorded no outcome.

    `recorded` is the task's own last record. Returns None if the task never started.
    """
    if recorded is None and not fresh.exists(job_log):
        return None
    lines = log_tail(job_log, 1_000)
    starts = [place for place, line in enumerate(lines) if line.startswith(HOST_LINE)]
    latest = lines[max(starts, default=0) :]
    hosts = (line.removeprefix(HOST_LINE) for line in latest if line.startswith(HOST_LINE))
    host = recorded.host if recorded else next(hosts, "")
    ending = "\n".join(latest[-10:])
    if _OUT_OF_MEMORY.search(ending):
        cure = f"raise mem under [sbatch] in the site profile, and run {_RESUME} with --site"
        return Attempt(host, "failed", f"Slurm killed it because it ran out of memory; {cure}")
    if recorded and recorded.state != "running":
        return recorded
    if said := re.findall(r"\] failed: (.*)", ending):  # The disk was full, or the root was moved.
        return Attempt(host, "failed", said[-1])
    if BUDGET_SPENT in latest:
        return Attempt(host, "interrupted", BUDGET_SPENT)
    if re.search("CUDA.*out of memory", ending):
        return Attempt(
            host,
            "failed",
            "the GPU ran out of memory; train fewer seeds at a time, or use a larger card",
        )
    if recorded or re.search("CANCELLED|Killed|Terminated", ending):
        return Attempt(host, "interrupted", "killed")
    return Attempt(host, "failed", "the task ended before training began")
