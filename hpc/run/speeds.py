"""The speed at which a device trains: as `hpc.bench` measured it in this root, or else assumed."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from observables.experiment.condition import Condition
from observables.store import layout

# Guesses for when there is no benchmark: for an A100, from the kernels' counts of instructions and
# bytes at the data sheet's rates, and for one CPU core with torch's kernels or the C++ ones.
_ASSUMED_FLOPS = {"fp32": 10e12, "tf32": 30e12, "bf16": 45e12, "fp64": 5e12}
_ASSUMED_FLOPS_OF_A_CORE = {"torch": 50e9, "cpp": 85e9}
# Memory bandwidth in GB/s, from the data sheets. The guesses for other cards scale by it.
_BANDWIDTH = {"A100": 1_555, "H100": 3_350, "H200": 4_800, "V100": 900, "L40": 864, "A40": 696}
_DOUBT = 1.5


class Speed(NamedTuple):
    """One device's speed, and how well it is known."""

    flops: float
    """Floating-point operations of matrix products per second."""
    basis: str
    doubt: float = 1
    """The true speed may be higher or lower by this factor. It is 1 for a measured speed."""


def precision_on(device: str, precision: str) -> str:
    """Return the precision that this device really uses. A CPU runs tf32 as fp32."""
    return "fp32" if (device, precision) == ("cpu", "tf32") else precision


def card_named_in(texts: list[str]) -> str:
    """Return the first known kind of card that these texts name, or an empty string."""
    match = re.search(f"({'|'.join(_BANDWIDTH)})(?![0-9])", " ".join(texts).upper())
    return match[1] if match else ""


def find_speed(root: Path, condition: Condition, device: str, card: str = "") -> Speed:
    """Return the speed for this condition on `cpu` or `cuda`, and on this kind of card, if any."""
    precision = precision_on(device, condition.training.precision)
    measured = _measured_speed(root, condition.p, precision, device, card)
    return measured or _assumed_speed(condition, precision, device, card or "A100")


def _measured_speed(root: Path, p: int, precision: str, device: str, card: str) -> Speed | None:
    """Return the root's newest measurement, at the nearest p, unless it is of another card."""
    paths = layout.speed_measurements(root, device)
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns):
        bench = json.loads(path.read_bytes())
        rows = [
            row
            for row in bench["results"]
            if row["method"] in ("ours", "compiled") and row["precision"] == precision
        ]
        if rows and (not card or card_named_in([bench["device"]]) == card):
            nearest = min(rows, key=lambda row: (abs(row["p"] - p), -row["flops"]))
            basis = f"the {precision} speed measured on {bench['device']} ({path})"
            return Speed(nearest["flops"] / nearest["processes"], basis)
    return None


def _assumed_speed(condition: Condition, precision: str, device: str, card: str) -> Speed:
    if device == "cpu":
        flops = _ASSUMED_FLOPS_OF_A_CORE["cpp" if condition.suits_cpp else "torch"]
        if precision == "fp64":
            flops /= 2
        where = "a CPU core"
    else:
        if card == "V100" and precision in ("tf32", "bf16"):  # It has neither.
            precision = "fp32"
        flops = _ASSUMED_FLOPS[precision] * _BANDWIDTH[card] / _BANDWIDTH["A100"]
        where = f"one {card} in {precision}"
    cure = "`python -m hpc.bench --check` measures it"
    return Speed(flops, f"an assumed {flops / 1e12:.3g} TFLOP/s for {where} ({cure})", _DOUBT)
