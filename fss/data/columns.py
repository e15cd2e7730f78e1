"""The names of a table's columns, and the flags that set them."""

import argparse
import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True)
class Columns:
    """What a table calls the four columns of a finite-size study."""

    size: str = "size"
    control: str = "control"
    seed: str = "seed"
    value: str = "value"


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the names of a table's columns")
    for field in dataclasses.fields(Columns):
        group.add_argument(
            f"--{field.name}-column",
            default=field.default,
            metavar="NAME",
            help=f"the column that holds the {field.name}",
        )
    group.add_argument(
        "--columns",
        nargs="+",
        default=(),
        metavar="NAME",
        help="the names of all columns, if the files have no header",
    )
    group.add_argument(
        "--pattern",
        metavar="TEXT",
        help="read the size or the control from the files' names, as in 'm_L{size}_T{control}.dat'",
    )


def from_flags(flags: argparse.Namespace) -> Columns:
    return Columns(
        *(getattr(flags, f"{field.name}_column") for field in dataclasses.fields(Columns))
    )
