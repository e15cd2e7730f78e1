"""Checking that NVIDIA's driver and GPUs can run this build of torch, without a CUDA context."""

import subprocess
import sys
from dataclasses import dataclass

import torch

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
_OLDEST_CARD_OF_CUDA_13 = 7.5
_NEWEST_CARD_OF_CU126 = 9.0


@dataclass(frozen=True)
class Card:
    """One GPU, with its driver's version and its compute capability."""

    name: str
    driver: str
    capability: float


def cards() -> list[Card]:
    """List the GPUs that `nvidia-smi` reports. The list is empty if it is missing or fails."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=60)
        rows = (line.rsplit(", ", 2) for line in listing.stdout.splitlines())
        return [Card(name, driver, float(capability)) for name, driver, capability in rows]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def misfit(card: Card) -> str:
    """Say why this torch cannot use the GPU, and how to mend that. Return "" if it can."""
    driver = int(card.driver.partition(".")[0])
    built_for = torch.version.cuda
    if driver < _OLDEST_DRIVER[12]:
        return (
            f"the driver {card.driver} is too old for any build of this torch; ask the "
            f"cluster's staff for version {_OLDEST_DRIVER[12]} or newer"
        )
    major = int(built_for.partition(".")[0]) if built_for else 0
    needed = _OLDEST_DRIVER.get(major, 0)
    if not built_for:
        cause = "this torch was built without CUDA"
    elif driver < needed:
        cause = f"this torch is a CUDA {built_for} build, which needs driver {needed} or newer"
    elif major >= 13 and card.capability < _OLDEST_CARD_OF_CUDA_13:
        cause = f"this torch is a CUDA {built_for} build, which has no code for so old a card"
    else:
        return ""
    build = "cu126" if card.capability <= _NEWEST_CARD_OF_CU126 else "cu130"
    release = str(torch.__version__).partition("+")[0]
    return (
        f"{cause} ({card.name}, driver {card.driver}). Run `{sys.executable} -m pip install "
        f"torch=={release}+{build} --index-url https://download.pytorch.org/whl/{build}`"
    )


def first_misfit() -> str:
    """Return the `misfit` of the first GPU here that has one, or "" if none has."""
    for card in cards():
        if cause := misfit(card):
            return cause
    return ""
