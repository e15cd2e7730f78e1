"""The tutorial's commands run as written, and give what it says."""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import CHECKOUT

import fss


@pytest.mark.system
def test_the_tutorial(project):
    page = (CHECKOUT / "docs" / "tutorial.md").read_text()
    printed = ""
    for language, name, text in re.findall(r"```(\w+) tutorial:?(\S*)\n(.*?)```", page, re.DOTALL):
        if name:
            (project.folder / name).write_text(text)
        elif language == "python":
            options = {"cwd": project.folder, "env": project.env, "text": True}
            printed += subprocess.check_output([sys.executable, "-c", text], **options)
        else:
            for line in text.splitlines():
                printed += project.run(*shlex.split(line)[2:])
    assert "The threshold narrows from p = 11 to 43" in " ".join(printed.split())
    assert "40 + 9 = 6 modulo 43" in printed
    for name in ("three.png", "decay.png", "runs/report/report.html"):
        assert (project.folder / name).exists()
    steps = fss.load_tables("decay", root=project.root).seeds.groupby("weight_decay")
    assert steps["generalise_step"].median().is_monotonic_decreasing
