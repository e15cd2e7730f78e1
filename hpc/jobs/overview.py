"""What `hpc.status` prints for a sweep: a map of its conditions, its progress, and its failures."""

from collections import Counter, defaultdict
from datetime import timedelta
from typing import Any

from hpc.jobs import causes
from hpc.jobs.survey import Status, Survey
from observables.experiment import cost
from observables.experiment.axes import Axes
from observables.experiment.entry import Entry

_MARKS = {
    "done": "#",
    "running": ">",
    "queued": "q",
    "interrupted": "i",
    "failed": "F",
    "waiting": ".",
}
_SHORT = {"fraction": "f", "weight_decay": "wd"}
_FAILURES_SHOWN = 5
_LOG_LINES = 5


def record(sweep: str, status: Status) -> dict[str, Any]:
    """Return one entry's row of `hpc.status --json`."""
    condition = status.entry.condition
    return {
        "sweep": sweep,
        "variant": status.entry.variant,
        "operation": condition.operation,
        "p": condition.p,
        "fraction": condition.fraction,
        "weight_decay": condition.weight_decay,
        "state": status.state,
        "step": status.progress.step,
        "host": status.host,
        "reason": status.reason,
        "start": condition.start_name,
        **status.entry.scan,
    }


def describe(sweep: str, surveyed: Survey, axes: Axes, advises_resume: bool = True) -> str:
    """Describe a sweep. A campaign gives its own advice on resuming."""
    statuses = surveyed.statuses
    counts = Counter(status.state for status in statuses)
    tally = ", ".join(f"{count} {state} ({_MARKS[state]})" for state, count in counts.most_common())
    lines = [f"{sweep}: {tally}", _progress(statuses, counts["running"])]
    grids: dict[str, list[Status]] = {}
    for status in statuses:
        grids.setdefault(_title(status.entry, axes), []).append(status)
    for title, of_grid in grids.items():
        lines += ["", title, *_map(of_grid, axes)]
    failed = [status for status in statuses if status.state == "failed"]
    for status in failed[:_FAILURES_SHOWN]:
        where = f" on {status.host}" if status.host else ""
        lines += ["", f"{status.entry.label} failed{where}: {status.reason}"]
        lines += [f"  | {line}" for line in causes.log_tail(status.log, _LOG_LINES)]
    if others := failed[_FAILURES_SHOWN:]:
        hosts = ", ".join(sorted({status.host for status in others} - {""})) or "no known host"
        lines += ["", f"{len(others)} more failed, on {hosts}; --json lists the reasons."]
    reasons = Counter(
        (status.state, status.reason)
        for status in statuses
        if status.reason and status.state != "failed"
    )
    lines += [f"{count} {state}: {reason}" for (state, reason), count in reasons.items()]
    lines += _closing_job(surveyed)
    if advises_resume and any(status.needs_launch for status in statuses):
        lines += ["", "`python -m hpc.resume` continues whatever is neither done nor alive."]
    return "\n".join(lines)


def _closing_job(surveyed: Survey) -> list[str]:
    lines = []
    for job in surveyed.closing_jobs:
        state = "is running" if job.state == "RUNNING" else "is queued"
        cause = (
            causes.explain_waiting(job) if job.reason != "Dependency" else "it waits for the tasks"
        )
        lines.append(": ".join(filter(None, (f"The closing job {job.id} {state}", cause))))
    closing = [launch for launch in surveyed.sweep_launches if launch.kind == "report"]
    if closing and not lines and not surveyed.liveness.error:
        said = causes.log_tail(closing[-1].job_log(), _LOG_LINES)
        if not any(line.startswith("The full report") for line in said):
            lines.append("The closing job wrote no report; `python -m fss.report` writes it.")
            lines += [f"  | {line}" for line in said]
    return lines


def _title(entry: Entry, axes: Axes) -> str:
    """Name the entry's grid and its start. The protocol's weight decay goes without saying."""
    condition = entry.condition
    fixed = axes.fixed_in(entry)
    marks = {name: f"{_SHORT.get(name, name)}={value:g}" for name, value in fixed.items()}
    scan = [marks.pop(name) for name in entry.scanned if name in marks]
    start = f"start={condition.start_name}" if condition.start.steps else ""
    parts = (entry.variant, *scan, condition.operation, *marks.values(), start)
    return " ".join(part for part in parts if part not in ("", "wd=1"))


def _map(statuses: list[Status], axes: Axes) -> list[str]:
    """Draw one grid, with a row for each size and a mark for each condition's state."""
    marks: dict[float, dict[float, str]] = defaultdict(dict)
    for status in statuses:
        size, control = axes.cell_of(status.entry.condition)
        marks[size][control] = _MARKS[status.state]
    sizes = sorted(marks)
    controls = sorted({control for row in marks.values() for control in row})
    lines = []
    if len(controls) > 2 * max(map(len, marks.values())):
        # The sizes share too few controls for a table, so each mark stands beside its control.
        for size in sizes:
            cells = [f"{control:g}{mark}" for control, mark in sorted(marks[size].items())]
            lines.append(f"{size:>6g} {' '.join(cells)}")
        return lines
    corner = " \\ ".join(_SHORT.get(name, name) for name in axes)
    headings = [f"{control:g}" for control in controls]
    rows = [(corner, headings)]
    for size in sizes:
        rows.append((f"{size:g}", [marks[size].get(control, "") for control in controls]))
    width = 1 + max(map(len, headings))
    for label, cells in rows:
        lines.append(label.rjust(1 + len(corner)) + "".join(cell.rjust(width) for cell in cells))
    return lines


def _progress(statuses: list[Status], running: int) -> str:
    """Say how much is trained, weighted by arithmetic, and how long the rest will take."""
    total = sum(cost.flops(status.entry) for status in statuses)
    trained = sum(cost.flops(status.entry) * status.progress.share for status in statuses)
    spent = sum(status.progress.seconds for status in statuses)
    text = f"{trained / total:.0%} trained and saved, in {spent / 3600:.2f} task-hours"
    if all(status.state == "done" for status in statuses):
        return text
    if not trained:
        return f"{text}; time left is unknown until the first save"
    left = timedelta(seconds=round(spent * (total - trained) / trained / max(running, 1)))
    return f"{text}; about {left} left with {max(running, 1)} running"
