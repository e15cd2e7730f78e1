"""The verdict in plain sentences, and as JSON."""

import dataclasses
import json

from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import show

FORMAT = 1
_MISSING_NAMED = 12
_FILE_STATES = {
    "absent": "gone",
    "damaged": "damaged",
    "unreadable": "unreadable just now",
    "unfinished": "being trained again",
}


def sentences(analysis: Analysis, follow_up: str | None, name_all: bool = False) -> list[str]:
    """`follow_up` is the name of the sweep file that would decide the verdict."""
    grid, paper, audit = analysis.grid, analysis.verdict.paper, analysis.verdict.audit
    said = []
    if grid.training and (missing := grid.training.missing):
        shown = missing if name_all else missing[:_MISSING_NAMED]
        more = f" and {len(missing) - len(shown)} more" if len(shown) < len(missing) else ""
        said.append(
            f"Incomplete: {len(missing)} of {len(grid.training.planned)} conditions are missing: "
            f"{', '.join(shown)}{more}. Resume the sweep to finish it."
        )
    if grid.training and len(lost := grid.training.outlived_files):
        states = ", ".join(f"{count} {_FILE_STATES[state]}" for state, count in lost.items())
        said.append(f"Of {lost.sum()} conditions only the kept results remain; files: {states}.")
    if audit.transition == "supported":
        order = "its order is unresolved" if audit.order == "unresolved" else f"it is {audit.order}"
        said.append(f"The audit supports a transition at {show(audit.f_c)}, and {order}.")
    else:
        finding = "rejects a transition" if audit.transition == "rejected" else "is inconclusive"
        said.append(f"The audit {finding}: {audit.reason}.")
    if (paper.transition, paper.reason) == (audit.transition, audit.reason):
        said.append("So are the paper's rules.")
    else:
        said.append(f"By the paper's rules it is {paper.transition}: {paper.reason}.")
    said += _difference(analysis)
    warnings = (text for name, text in audit.flags.items() if name != "incomplete")
    said += [f"Note that {text}." for text in warnings]
    if audit.remedies and grid.complete:
        ready = f" The sweep file {follow_up} asks for that." if follow_up else ""
        said.append(f"What would decide it: {', '.join(audit.remedies)}.{ready}")
    return said


def _difference(analysis: Analysis) -> list[str]:
    paper, audit = analysis.verdict.paper, analysis.verdict.audit
    if paper.transition == "supported" and audit.transition != "supported":
        why = (
            "the paper's rules count any crossing and any steepening, however noisy, and compare "
            "the susceptibility with one null only; the audit asks that each be significant"
        )
    elif (paper.transition, audit.transition) == ("rejected", "inconclusive"):
        why = (
            "the paper's rules reject whenever a link fails, even for want of data; the audit "
            "rejects only on significant evidence against"
        )
    elif paper.transition != "supported" and audit.transition == "supported":
        why = (
            "the paper's rules fail on any significant drift of the crossings or a poor pure power "
            "law, which corrections to scaling cause at true transitions too"
        )
    elif paper.order != audit.order:
        why = (
            f"on the order ({paper.order} against {audit.order}), the paper's rules read the "
            f"Binder minimum, which a shift of m changes; in the audit, "
            f"{audit.link('Order').evidence}"
        )
    else:
        return []
    return [f"They differ because {why}."]


def as_json(analyses: list[Analysis]) -> str:
    grids = []
    for analysis in analyses:
        grid, verdict = analysis.grid, dataclasses.asdict(analysis.verdict)
        verdict["audit"]["flags"] = [
            f"{k}: {text}" for k, text in verdict["audit"]["flags"].items()
        ]
        about = {"name": grid.name, "operation": grid.operation, "complete": grid.complete}
        missing = grid.training.missing if grid.training else []
        grids.append(about | {"missing": missing} | verdict)
    document = {"format": FORMAT, "grids": grids}
    return json.dumps(document, indent=1, allow_nan=False, ensure_ascii=False) + "\n"
