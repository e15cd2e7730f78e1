"""A Sphinx extension that lets the manual's pages stay plain Markdown.

It adds what only Sphinx needs while a page is read: the sidebar, from the links of `index.md`, and
the reference of the commands and of the API, from the code. Sphinx reads only `docs/`, so the
extension also copies in the pages that lie outside it, and points links at those copies.
"""

import importlib
import os
import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.config import Config

DOCS = Path(__file__).resolve().parent
CHECKOUT = DOCS.parent
COPIES = DOCS / "_outside"
PACKAGES = ("hpc", "fss", "model", "observables")
_LINK_TARGET = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
_MAY_BE_UNLISTED = "---\norphan: true\n---\n"
"""Plans and full tables are reached by links, and stay out of the sidebar."""


def _pages_outside() -> list[Path]:
    at_the_top = [CHECKOUT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
    return [*at_the_top, *CHECKOUT.glob("results/**/*.md")]


def _place_in_manual(path: Path) -> Path:
    """Return the copy of a page that lies outside `docs/`, or any other path unchanged."""
    return COPIES / path.relative_to(CHECKOUT) if path in _pages_outside() else path


def _with_links_moved(text: str, page: Path) -> str:
    """Rewrite a page's relative links so that they hold between the places in the manual."""
    folder = _place_in_manual(page).parent

    def moved(target: re.Match[str]) -> str:
        return os.path.relpath(_place_in_manual((page.parent / target[0]).resolve()), folder)

    return _LINK_TARGET.sub(moved, text)


def _copy_pages_in(app: Sphinx, config: Config) -> None:
    shutil.rmtree(COPIES, ignore_errors=True)
    for page in _pages_outside():
        copy = _place_in_manual(page)
        copy.parent.mkdir(parents=True, exist_ok=True)
        text = _with_links_moved(page.read_text("utf-8"), page)
        copy.write_text(_MAY_BE_UNLISTED + text, "utf-8")


def _sidebar(index: str) -> str:
    """Return a hidden table of contents for each section of the index, from its list."""
    trees = []
    for section in index.split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        if links := re.findall(r"(?m)^- \[(.+?)\]\((\S+?)\.md\)", section):
            entries = "\n".join(f"{title} <{page}>" for title, page in links)
            trees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```")
    return "\n\n".join(trees)


def _command_reference() -> str:
    """Return a section for each module or folder at a package's top that runs as a command."""
    sections = []
    for package in PACKAGES:
        folder = CHECKOUT / package
        for path in sorted([*folder.glob("*.py"), *folder.glob("*/__main__.py")]):
            if "command.run(main)" in path.read_text("utf-8"):
                module = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
                directive = f".. argparse::\n   :module: {module}\n   :func: parser\n   :nodefault:"
                sections.append(_section(module.removesuffix(".__main__"), [directive]))
    return "\n\n".join(sections)


def _api_reference() -> str:
    """Return a section for each package that has public names."""
    sections = []
    for package in PACKAGES:
        module = importlib.import_module(package)
        directives = []
        for name in module.__all__:
            if isinstance(getattr(module, name), type):
                directives.append(f".. autoclass:: {package}.{name}()\n   :members:")
            else:
                directives.append(f".. autofunction:: {package}.{name}")
        if directives:
            sections.append(_section(package, directives))
    return "\n\n".join(sections)


def _section(title: str, directives: list[str]) -> str:
    return f"## `{title}`\n\n```{{eval-rst}}\n" + "\n\n".join(directives) + "\n```"


def _complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    page = DOCS / f"{name}.md"
    if page.is_relative_to(COPIES):
        return
    source[0] = _with_links_moved(source[0], page)
    if name == "index":
        source[0] += "\n" + _sidebar(source[0])
    elif name == "commands":
        source[0] += "\n" + _command_reference()
    elif name == "api":
        source[0] += "\n" + _api_reference()


def setup(app: Sphinx) -> None:
    app.connect("config-inited", _copy_pages_in)
    app.connect("source-read", _complete_page)
