"""The report and its appendix as one HTML page that needs no other file."""

import base64
import html

from markdown_it import MarkdownIt

from fss.report.folder import APPENDIX, PAGE

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 + p { font-size: 1.1rem; }
h2 { font-size: 1.2rem; margin-top: 2rem; }
img { max-width: 100%; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 0.9rem;
        font-variant-numeric: tabular-nums; margin: 1rem 0; }
th, td { padding: 0.2rem 0.7rem; text-align: left; border-bottom: 1px solid #ddd; }
th { border-bottom-color: #555; }
details { margin-top: 2rem; border-top: 1px solid #555; }
summary { font-size: 1.5rem; font-weight: bold; cursor: pointer; padding: 1rem 0; }
details h1 { display: none; }
"""


def of(files: dict[str, bytes], title: str) -> str:
    """Return the page, given the report's other files by name. The appendix is folded away."""
    report, appendix = (_rendered(files[name].decode(), files) for name in (PAGE, APPENDIX))
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html.escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
{report}<details id="appendix">
<summary>Appendix</summary>
{appendix}</details>
</body>
</html>
"""


def _rendered(text: str, files: dict[str, bytes]) -> str:
    """Render Markdown with its images embedded, and with any HTML in it shown as text.

    A link to another file keeps only its words, since that file does not travel with the page.
    """
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    blocks = markdown.parse(text)
    for token in (child for block in blocks for child in block.children or ()):
        if token.type == "image":
            image = base64.b64encode(files[str(token.attrs["src"])]).decode()
            token.attrs["src"] = f"data:image/png;base64,{image}"
        elif token.type in ("link_open", "link_close"):
            token.hidden = True
    return markdown.renderer.render(blocks, markdown.options, {})
