"""How a sweep is to be run, kept beside its manifest so that resume can do the same."""

import argparse
import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from hpc.config import site as sites
from hpc.config.options import Options
from hpc.config.site import Site
from observables.files import atomic, layout
from observables.support.errors import UserError

FORMAT = 1


@dataclass(frozen=True)
class Plan:
    site: Site | None
    """None for a local run."""
    options: Options


def from_flags(flags: argparse.Namespace, earlier: Plan | None = None) -> Plan:
    """The flags' choices, laid over the site profile or over how the sweep was last run."""
    if flags.local and (flags.partition or flags.site or flags.time is not None):
        raise UserError("--local does not go with --partition, --site or --time; choose one way")
    site, options = (earlier.site, earlier.options) if earlier else (None, Options())
    if flags.local:
        site = None
    elif flags.site or (flags.partition and site is None):
        # A profile that names no partition keeps the one in use.
        partition = site.partition if site else ""
        site = sites.load(flags.site or sites.DEFAULT)
        site = dataclasses.replace(site, partition=site.partition or partition)
        options = Options(site.device, site.checkpoint_seconds, options.compile)
    elif earlier is None:
        raise UserError(
            "say where to train: --partition NAME or --site FILE_OR_NAME for Slurm, or --local "
            "for this machine"
        )
    given = {name: getattr(flags, name) for name in ("device", "checkpoint_seconds", "compile")}
    options = dataclasses.replace(options, **{k: v for k, v in given.items() if v is not None})
    if not options.checkpoint_seconds >= 0:
        raise UserError("--checkpoint-seconds must be at least 0")
    if site is None:
        if flags.time is not None:
            raise UserError("--time is for Slurm; add --partition, or leave it out")
        return Plan(None, options)
    given = {"partition": flags.partition, "time_minutes": flags.time}
    site = dataclasses.replace(site, **{k: v for k, v in given.items() if v is not None})
    # In a log's name % is a pattern, and a colon would split PYTHONPATH.
    sites.check_text("choose another --root: the path", str(flags.root), also_forbidden="%:")
    options = dataclasses.replace(options, requeue=site.requeue, warning_seconds=site.lead_seconds)
    return Plan(site, options)


def write(root: Path, sweep: str, plan: Plan) -> None:
    atomic.replace(
        layout.plan(root, sweep), json.dumps({"format": FORMAT, **dataclasses.asdict(plan)})
    )


def read(root: Path, sweep: str) -> Plan | None:
    if not (path := layout.plan(root, sweep)).exists():
        return None
    document = json.loads(path.read_bytes())
    site = sites.from_dict(document["site"]) if document["site"] else None
    return Plan(site, Options(**document["options"]))
