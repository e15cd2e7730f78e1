"""The names of a table's columns, the flags that set them, and the matching of typed words."""

import argparse
import dataclasses
import re
from dataclasses import dataclass

from observables.experiment.settings import ObservableSettings, start_named
from observables.support.errors import UserError

MARK = ObservableSettings.grok_accuracy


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


@dataclass(frozen=True)
class Reading:
    """How a table of samples is read, beyond its four columns."""

    start: str | None = None
    """The column of starts."""
    time: str | None = None
    """The column of times. With None, one that has a usual name serves."""
    by: tuple[str, ...] = ()
    """The columns whose values tell grids apart."""
    mark: float = MARK
    """The accuracy that a run must pass to generalise."""

    def __post_init__(self) -> None:
        if not 0 < self.mark < 1:
            raise UserError(f"the mark {self.mark:g} must lie between 0 and 1, as 0.95 does")

    @property
    def names(self) -> list[str]:
        return [name for name in (self.start, self.time, *self.by) if name]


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


def natural_order(text: str) -> list[tuple[int, str]]:
    """Return a key that sorts the numbers in texts by size, so that run 9 comes before run 10."""
    parts = re.findall(r"([0-9]+)|([^0-9]+)", text)
    return [(len(digits.lstrip("0")), digits.lstrip("0") + other) for digits, other in parts]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading a table or logs").add_argument
    for field in dataclasses.fields(Columns):
        add(
            f"--{field.name}-column",
            default=field.default,
            metavar="NAME",
            help=f"the column that holds the {field.name}",
        )
    add("--time-column", metavar="NAME", help="that of a log's time (default: step, or epoch)")
    add("--start-column", metavar="NAME", help="that of an ordered or a disordered start")
    add(
        "--columns",
        nargs="+",
        default=(),
        metavar="NAME",
        help="the names of all columns, if the files have no header",
    )
    add(
        "--pattern",
        metavar="TEXT",
        help="read columns from the names of files or runs, as in 'p{size}_f{control}_s{seed}'",
    )
    add(
        "--where",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="take only these rows",
    )
    add(
        "--by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="make a grid of each value of this column",
    )
    add(
        "--mark",
        type=float,
        default=MARK,
        metavar="SHARE",
        help=f"the accuracy at which a run generalises (default: {MARK})",
    )


def add_label_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="in every figure write NEW for OLD, which may be size, control, value or time, as in "
        r"'control=Data share $\alpha$'",
    )


def from_flags(flags: argparse.Namespace) -> Columns:
    return Columns(flags.size_column, flags.control_column, flags.seed_column, flags.value_column)


def reading_from_flags(flags: argparse.Namespace) -> Reading:
    by = tuple(dict.fromkeys(flags.by))
    return Reading(flags.start_column, flags.time_column, by, flags.mark)


def refuse_flags_of_tables(flags: argparse.Namespace) -> None:
    """Raise `UserError` if a flag is given that means nothing for a sweep."""
    if flags.columns or flags.pattern or flags.where or reading_from_flags(flags) != Reading():
        raise UserError(
            "--columns, --pattern, --where, --by, --mark, --start-column and --time-column are "
            "for --table"
        )
