"""Command-line flags that several commands share."""

import argparse
from pathlib import Path


def parser(command: str, description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog=f"python -m hpc.{command}", description=description)
    result.add_argument(
        "--root",
        type=lambda text: Path(text).expanduser().resolve(),
        default="runs",
        metavar="DIR",
        help="the folder that holds all sweeps (default: runs)",
    )
    return result


def add_resources(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where and how to train")
    add = group.add_argument
    add("--local", action="store_true", help="train here, on all cores or GPUs, and wait")
    add("--partition", metavar="NAME", help="the Slurm partition")
    add(
        "--site",
        metavar="FILE_OR_NAME",
        help="a profile, or a100 (default), h100, cpu, preemptible",
    )
    add("--time", type=int, metavar="MINUTES", help="each task's time limit")
    add("--device", choices=("auto", "cpu", "cuda"))
    add("--checkpoint-seconds", type=float, metavar="N", help="the time between saves")
    add(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="--no-compile starts sooner and trains more slowly",
    )
