"""Sphinx's configuration for the manual, which `make docs` builds."""

import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path[:0] = [str(DOCS.parent), str(DOCS)]

from hpc.jobs.code import VERSION  # noqa: E402

project = "grokfss"
release = VERSION

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinxarg.ext",
    "sphinxcontrib.mermaid",
    "manual_pages",
]

myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]
# Smart quotes would turn the two hyphens of a flag into a dash.
smartquotes = False

default_role = "code"
# These methods of public classes are for grokfss itself.
autodoc_default_options = {"exclude-members": "empty, from_flags, grown"}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
autodoc_preserve_defaults = True
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"grokfss {VERSION}"
html_show_copyright = False
html_copy_source = False
mermaid_height = "700px"
