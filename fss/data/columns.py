"""The names of a table's columns, the flags that set them, and the matching of typed words."""

import argparse
import dataclasses
from dataclasses import dataclass

from observables.experiment.settings import start_named


@dataclass(frozen=True)
class Columns:
    """What a table calls the four columns of a finite-size study."""

    size: str = "size"
    control: str = "control"
    seed: str = "seed"
    value: str = "value"

    @property
    def names(self) -> list[str]:
        return [self.size, self.control, self.seed, self.value]


def folded(word: str) -> str:
    """Return the form in which a user's words are compared: in lower case, and in our spelling."""
    return start_named(word) or word.casefold()


def stripped(name: str) -> str:
    """Return a column's name without the quotation marks or the # that a header puts around it."""
    return name.strip("# \t\"'")


def plain(name: str) -> str:
    """Return the form in which columns' names are compared: lower case, with underscores.

    A name keeps its spelling, since reports show it.
    """
    return "_".join(stripped(name).casefold().replace("-", " ").split())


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
    return Columns(flags.size_column, flags.control_column, flags.seed_column, flags.value_column)
