"""The flags that say where and how to train, which submit and resume share."""

import argparse


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where and how to train")
    add = group.add_argument
    add("--local", action="store_true", help="train here, on all cores or GPUs, and wait")
    add("--partition", metavar="NAME", help="the Slurm partition")
    add(
        "--site",
        metavar="FILE_OR_NAME",
        help="a site profile's file, or a100 (default), h100, cpu, preemptible, whole-node",
    )
    add("--time", type=int, metavar="MINUTES", help="each task's time limit")
    add(
        "--pack",
        action=argparse.BooleanOptionalAction,
        help="a few tasks, each with a worker per GPU or core, in place of one per condition",
    )
    add("--retrain", action="store_true", help="also train conditions whose files are gone")
    add(
        "--trust-code",
        action="store_true",
        help="run a stored sweep's code and shell lines, although somebody else submitted them",
    )
    add(
        "--device",
        choices=("auto", "cpu", "cuda"),
        help="what to train on; auto takes a GPU if there is one",
    )
    add("--checkpoint-seconds", type=float, metavar="N", help="the time between saves")
    add(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="--no-compile starts sooner and trains more slowly",
    )
