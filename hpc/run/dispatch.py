"""Launching whatever is neither finished nor alive: the common core of submit and resume."""

import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from hpc.config.plan import Plan
from hpc.jobs import scheduler, survey
from hpc.run import reuse
from observables.files import layout, manifest
from observables.files.manifest import Entry
from observables.support.errors import UserError


def check(plan: Plan) -> None:
    if plan.site and not scheduler.is_installed():
        raise UserError(
            "sbatch was not found, so there is no Slurm here; submit from a login node, or use "
            "--local or --dry-run"
        )


def dispatch(root: Path, sweep: str, entries: Sequence[Entry], plan: Plan, retrain: bool) -> bool:
    """True if every condition is now done or in good hands."""
    # Two variants may turn out to be one condition.
    unique = {entry.condition: entry for entry in sorted(entries, key=lambda entry: entry.seeds)}
    found = survey.take(root, list(unique.values()))
    if found.scheduler_error:
        raise UserError(
            f"{found.scheduler_error}\nNothing was launched, because jobs of {sweep} may be alive. "
            f"Try again when Slurm answers; away from the cluster, run "
            f"`python -m hpc.cancel {sweep}`"
        )
    todo = [s for s in found.standings if s.needs_launch or (retrain and s.outlived_file)]
    todo = _after_reuse(root, sweep, todo, plan)
    alive = sum(standing.is_alive for standing in found.standings)
    blocked = [standing for standing in found.standings if standing.blocked]
    done = len(found.standings) - len(todo) - alive - len(blocked)
    print(f"{sweep}: {done} conditions done, {alive} queued or running, {len(todo)} to train.")
    if not retrain and (gone := sum(standing.outlived_file for standing in found.standings)):
        print(f"The files of {gone} are gone; their results are kept. --retrain trains them again.")
    finished = (standing.entry for standing in found.standings if standing.state == "done")
    if lacking := sum(reuse.lacks_snapshots(root, entry) for entry in finished):
        print(f"{lacking} were trained without these snapshots; to get them, use another --root.")
    for standing in blocked:
        print(f"error: {standing.entry.label}: {standing.reason}", file=sys.stderr)
    ok = True
    if todo and plan.site:
        ok = _queue(root, sweep, todo, alive, plan)
    elif todo:
        from hpc.run import local

        ok = local.run(root, sweep, todo, plan.options)
    where = (
        "" if root == Path(layout.DEFAULT_ROOT).resolve() else f" --root {shlex.quote(str(root))}"
    )
    if alive or (todo and plan.site) or not ok:
        print(f"Next: python -m hpc.status {sweep}{where}")
        print(f"If tasks stop: python -m hpc.resume{where}")
    print(f"For the verdict: python -m fss.report {sweep}{where}")
    return ok and not blocked


def _after_reuse(
    root: Path, sweep: str, todo: list[survey.Standing], plan: Plan
) -> list[survey.Standing]:
    """Finish what needs no training. Returns the rest."""
    found = reuse.assess(root, [standing.entry for standing in todo])
    for line in reuse.describe(root, found, plan):
        print(line, flush=True)
    whole = [standing for standing, each in zip(todo, found, strict=True) if each.is_whole]
    done = reuse.take_over(root, sweep, whole) if whole else set()
    return [standing for standing in todo if standing.entry not in done]


def _queue(root: Path, sweep: str, todo: list[survey.Standing], alive: int, plan: Plan) -> bool:
    from hpc.run import cluster

    site = plan.site
    assert site is not None
    if site.lead_seconds < site.warning_seconds:
        print(f"The time limit is short, so tasks are warned {site.lead_seconds} s before it.")
    # Earlier arrays keep their own throttle, so the new ones get what is left of it.
    throttled = dataclasses.replace(site, max_running=max(1, site.max_running - alive))
    ids, all_in = cluster.queue_arrays(root, sweep, todo, throttled, plan.options)
    if not ids:
        return all_in
    # The report also waits for earlier arrays, and for other sweeps' that share conditions.
    standings = survey.take(root, manifest.read(root, sweep).entries).standings
    after = {job.array_id for standing in standings for job in standing.jobs} | set(ids)
    return cluster.queue_closing_job(root, sweep, site, sorted(after)) and all_in
