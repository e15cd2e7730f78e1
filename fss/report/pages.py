"""A report's contents written out: as the files of its folder, and as text for the terminal."""

import base64
import dataclasses
import json
import re
import textwrap
from functools import partial
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from fss.report.contents import Contents, Result
from fss.report.figures import canvas
from fss.report.figures.own_labels import Labels
from fss.report.folder import APPENDIX, PAGE, WEB_PAGE
from fss.report.formats import Table, escape
from fss.report.plates import Picture

VERDICT_FORMAT = 2

_wrap = partial(textwrap.fill, break_on_hyphens=False)


def _as_markdown(value: object) -> Markup:
    """Escape whatever a template writes, so that a user's text can never become markup."""
    return value if isinstance(value, Markup) else Markup(escape(str(value)))


_environment = partial(
    jinja2.Environment,
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_HTML = _environment()
_MARKDOWN = _environment(finalize=_as_markdown)


def make_files(report: Contents, labels: Labels | None = None) -> dict[str, bytes]:
    """Return every file of the report's folder, by name. Nothing is written."""
    files = {"verdict.json": _verdict_json(report).encode()}
    for sweep_file in report.sweep_files.values():
        files[sweep_file.name] = sweep_file.text.encode()
    drawings = {}
    for exhibit in report.exhibits:
        if isinstance(exhibit, Table):
            files |= exhibit.files()
        else:
            drawings[exhibit.name] = exhibit.plate.draw
    files |= canvas.render_all(drawings, labels or {})

    first_page = _Page(report, "report.md.jinja", figure_prefix="")
    appendix = _Page(report, "appendix.md.jinja", figure_prefix="A")
    shown = first_page.shown | appendix.shown
    unshown = [exhibit.file for exhibit in report.exhibits if exhibit.file not in shown]
    appendix_text = _tidy(appendix.text + "\n" + _fill("further_files.md.jinja", names=unshown))
    web_page = _HTML.get_template("report.html.jinja").render(
        report=report,
        first_page=_as_html(first_page.text, files),
        appendix=_as_html(appendix_text, files),
    )
    files[PAGE] = first_page.text.encode()
    files[APPENDIX] = appendix_text.encode()
    files[WEB_PAGE] = web_page.encode()
    return files


def summarise(report: Contents, width: int) -> str:
    """Return the answers and their tables, for a terminal that is `width` characters wide."""
    paragraphs = [
        _wrap(f"{timed.source}: {' '.join(timed.answer)}", width)
        for timed in report.timings
        if timed.answer
    ]
    for study in report.studies:
        paragraphs += _account_as_text(study, width)
    if report.table_1:
        paragraphs.append(report.table_1.terminal())
    for comparison in report.comparisons:
        paragraphs += _account_as_text(comparison, width)
        if comparison.has_short_table:
            paragraphs.append(comparison.table.pruned().terminal())
            paragraphs.append(textwrap.fill(comparison.key, width))
    for timed in report.timings:
        if timed.sentences:
            text = f"The time to generalise in {timed.source}: {' '.join(timed.sentences)}"
            paragraphs.append(_wrap(text, width))
    paragraphs += [_wrap(note, width) for note in report.notes]
    paragraphs += [table.terminal() for table in report.beside_published]
    if report.studies:
        paragraphs.append(textwrap.fill(report.legend, width))
    return "\n\n".join(paragraphs)


class _Page:
    """One page in Markdown, with the files of the tables and figures that it shows."""

    def __init__(self, report: Contents, template: str, figure_prefix: str) -> None:
        self._figure_prefix = figure_prefix
        self._figures = 0
        self.shown: set[str] = set()
        self.text = _tidy(_fill(template, report=report, show=self._show))

    def _show(self, exhibit: Table | Picture | None) -> Markup:
        """Write a numbered figure, or a table without its empty rows and columns, or nothing."""
        if exhibit is None:
            return Markup()
        self.shown.add(exhibit.file)
        if isinstance(exhibit, Table):
            table = exhibit.pruned()
            return Markup(table.markdown() if table.rows else "")
        self._figures += 1
        image = f"![{exhibit.name}]({exhibit.file})"
        label = f"**Figure {self._figure_prefix}{self._figures}.**"
        return Markup(f"{image}\n\n{label} {escape(exhibit.plate.caption)}")


def _fill(template: str, **values: object) -> str:
    return _MARKDOWN.get_template(template).render(values)


def _tidy(markdown: str) -> str:
    """Close the gaps that a template leaves where it has nothing to show."""
    return re.sub(r"\n{3,}", "\n\n", markdown).strip() + "\n"


def _as_html(markdown: str, files: dict[str, bytes]) -> Markup:
    """Render Markdown with its images embedded, and with any HTML in it shown as text.

    A link to another file keeps only its words, since that file does not travel with the page.
    """
    converter = MarkdownIt("commonmark", {"html": False}).enable("table")
    blocks = converter.parse(markdown)
    for block in blocks:
        for token in block.children or ():
            if token.type == "image":
                image = base64.b64encode(files[str(token.attrs["src"])]).decode()
                token.attrs["src"] = f"data:image/png;base64,{image}"
            elif token.type in ("link_open", "link_close"):
                token.hidden = True
    return Markup(converter.renderer.render(blocks, converter.options, {}))


def _account_as_text(result: Result, width: int) -> list[str]:
    fill = partial(_wrap, width=width)
    paragraphs = [fill(f"{result.title}: {' '.join(result.account.answer)}")]
    for heading, items in result.account.lists.items():
        bullets = [fill(item, initial_indent="- ", subsequent_indent="  ") for item in items]
        paragraphs.append("\n".join([f"{heading}:", *bullets]))
    return paragraphs


def _verdict_json(report: Contents) -> str:
    """Return the text of `verdict.json`, with each grid's verdict and advice."""
    grids = []
    for analysis in report.analyses:
        grid = analysis.grid
        advice = report.advice.get(analysis)
        grids.append(
            {
                "name": grid.name,
                "operation": grid.operation,
                "complete": grid.complete,
                "missing": grid.training.missing if grid.training else [],
                **dataclasses.asdict(analysis.verdict),
                "next": dataclasses.asdict(advice) if advice else None,
            }
        )
    contrasts = [dataclasses.asdict(contrast) for contrast in report.contrasts]
    document = {"format": VERDICT_FORMAT, "grids": grids, "contrasts": contrasts}
    return json.dumps(document, indent=1, allow_nan=False, ensure_ascii=False) + "\n"
