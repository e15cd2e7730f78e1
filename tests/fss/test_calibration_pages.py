"""The pages that `fss.calibrate --out` writes for the manual."""

import csv
import re
import shlex


def test_a_page_holds_its_table_and_a_command_that_makes_it_again(project):
    flags = ("--systems", "smooth step", "--samples", 20, "--replicates", 1, "--seed", 3)
    project.run("fss.calibrate", *flags, "--rule", "resamples=50", "--out", "first")
    folder = project.folder / "first"
    page = (folder / "calibration-thresholds.md").read_text()
    title, source, table = page.split("\n\n")
    assert title.startswith("# ")
    assert "synthetic" in source
    assert "1 replicate " in source

    header, _, row = table.splitlines()
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in (header, row)]
    as_csv = (folder / "calibration-thresholds.csv").read_text()
    assert cells == list(csv.reader(as_csv.splitlines()))

    command = re.search("`python -m (.*)`", source)[1]
    project.run(*shlex.split(command), "--out", "again")
    assert (project.folder / "again" / "calibration-thresholds.md").read_text() == page
