"""Sections of text, tables and figures, and their division between the report and its appendix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from matplotlib.figure import Figure

from fss.report.folder import APPENDIX, PAGE
from fss.report.formats import Table, escape
from fss.report.plates import Plate

MOST_WORDS, MOST_FIGURES = 1_000, 5
"""The room in the report for each of its results. Words are counted between spaces."""


class Place(Enum):
    """Where a section belongs."""

    REPORT = auto()
    IF_ROOM = auto()
    """In the report if that stays within its room, and otherwise in the appendix."""
    APPENDIX = auto()
    FILES = auto()
    """On neither page, because it has nothing to say. Its files are still written."""


@dataclass(frozen=True)
class Picture:
    """A plate, with the name of its files."""

    name: str
    plate: Plate


Block = str | Table | Picture
"""A part of a section. A text is Markdown, in which whatever came from a user is escaped."""


@dataclass(frozen=True, eq=False)
class Section:
    """Blocks that stay together, under a heading unless `title` is empty."""

    place: Place
    title: str
    blocks: list[Block]


def bullets(items: Iterable[str]) -> str:
    """Write plain sentences as a Markdown list."""
    return "\n".join(f"- {escape(item)}" for item in items)


def pages(title: str, sections: list[Section], results: int | None) -> dict[str, str]:
    """Lay the sections out in their order, and return the report and the appendix by file name.

    The report has room for this many `results`, or for everything if that is None. Of the sections
    that need room, the earlier ones get it first.
    """
    sections = [section for section in sections if section.blocks]

    def report(chosen: set[Section]) -> str:
        return _markdown(title, [x for x in sections if x in chosen], "")

    shown = {section for section in sections if section.place is Place.REPORT}
    for section in sections:
        if section.place is Place.IF_ROOM and _fits(report(shown | {section}), results):
            shown.add(section)
    rest = [x for x in sections if x not in shown and x.place is not Place.FILES]
    unshown = _index([x for x in sections if x.place is Place.FILES])
    return {APPENDIX: _markdown("Appendix", rest + unshown, "A"), PAGE: report(shown)}


def table_files(sections: list[Section]) -> dict[str, bytes]:
    """Return the files of every table, by name."""
    tables = (x for section in sections for x in section.blocks if isinstance(x, Table))
    return {name: data for table in tables for name, data in table.files().items()}


def figures(sections: list[Section]) -> dict[str, Callable[[], Figure]]:
    """Return the function that draws each figure, by name."""
    pictures = (x for section in sections for x in section.blocks if isinstance(x, Picture))
    return {picture.name: picture.plate.draw for picture in pictures}


def _fits(text: str, results: int | None) -> bool:
    if results is None:
        return True
    words, pictures = len(text.split()), text.count("\n![")
    return words <= MOST_WORDS * results and pictures <= MOST_FIGURES * results


def _markdown(title: str, sections: list[Section], prefix: str) -> str:
    """Write one page. `prefix` goes before the numbers of its figures."""
    paragraphs, number = [f"# {title}"], 0
    for section in sections:
        if section.title:
            paragraphs.append(f"## {escape(section.title)}")
        for block in section.blocks:
            if isinstance(block, Picture):
                number += 1
                caption = f"**Figure {prefix}{number}.** {escape(block.plate.caption)}"
                paragraphs += [f"![{block.name}]({block.name}.png)", caption]
            elif isinstance(block, str):
                paragraphs.append(block)
            elif (table := block.pruned()).rows:
                paragraphs.append(table.markdown())
    return "\n\n".join(paragraphs) + "\n"


def _index(sections: list[Section]) -> list[Section]:
    """Return a section that names the files of these sections, if they have any."""
    names = [
        f"{block.name}.{'csv' if isinstance(block, Table) else 'png'}"
        for section in sections
        for block in section.blocks
        if not isinstance(block, str)
    ]
    if not names:
        return []
    links = ", ".join(f"[{name}]({name})" for name in names)
    text = f"These are in the report's folder, but add nothing to the answer: {links}."
    return [Section(Place.APPENDIX, "Further files", [text])]
