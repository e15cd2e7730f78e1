"""The report's words, tables and figures. It computes no result and opens no condition's file.

`contents` gathers all that a report can show, the files in `templates/` give the outline, and
`pages` fills them in. To add a section on each grid, add its figure to `plates.of_grid` or its
table to `exhibits`, and give it a line in `templates/appendix.md.jinja`.
"""
