"""The device-hours that some work would take, where a plan would run it."""

from pathlib import Path
from typing import NamedTuple

from hpc.config import cost, speeds
from hpc.config.plan import Plan
from observables.files.manifest import Entry


class Estimate(NamedTuple):
    text: str
    """As in "12 GPU-hours"."""
    basis: str


def estimate(root: Path, shares: dict[Entry, float], plan: Plan) -> Estimate:
    """The time to train these shares of these conditions, if no seed stops early."""
    site, asked = plan.site, plan.options.device
    device = "cpu" if asked == "cpu" or (site is None and asked == "auto") else "cuda"
    card = speeds.card_named_in(site.hardware) if site and device == "cuda" else ""
    rates = {entry: speeds.of_task(root, entry.condition, device, card) for entry in shares}
    hours = sum(shares[entry] * cost.flops(entry) / rates[entry].flops for entry in shares) / 3600
    basis = " and ".join(sorted({speed.basis for speed in rates.values()})) or "no cost"
    return Estimate(f"{hours:.3g} {'core' if device == 'cpu' else 'GPU'}-hours", basis)
