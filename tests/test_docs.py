"""The manual's examples run, and what it lists is complete."""

import re
import shlex
import subprocess
import sys

import pytest
from helpers import CHECKOUT

import fss
from fss.report import published

DOCS = CHECKOUT / "docs"
COMMANDS = [f"hpc.{name}" for name in ("submit", "resume", "status", "logs", "cancel", "bench")]
COMMANDS += ["hpc.measure"]
COMMANDS += [f"fss.{name}" for name in ("aggregate", "report", "collapse", "calibrate")]


def blocks(page):
    return re.findall(r"```(\w+) tested(?::(\S+))?\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_examples_marked_as_tested(project):
    (project.folder / "results").symlink_to(CHECKOUT / "results")
    pages = [CHECKOUT / "README.md", DOCS / "sweeps.md"]
    pages += sorted(set(DOCS.glob("*.md")) - set(pages))
    found = [block for page in pages for block in blocks(page)]
    assert len(found) >= 9
    for language, name, text in found:
        if name:
            (project.folder / name).write_text(text)
        elif language == "python":
            subprocess.run(
                [sys.executable, "-c", text], cwd=project.folder, env=project.env, check=True
            )
        else:
            for line in text.splitlines():
                project.run(*shlex.split(line, comments=True)[2:])


def test_the_readmes_cluster_commands(any_slurm, project):
    lines = re.findall(
        r"(?m)^python -m hpc\.(?:submit|status|resume)\b.*", (CHECKOUT / "README.md").read_text()
    )
    for line in lines[:3]:
        # One prime, in the partition that starts nothing.
        line = line.replace("--partition a100", "--partition closed --primes 53 --operations add")
        project.run(*shlex.split(line, comments=True)[2:])
    assert project.states() == ["queued"] * 10


def test_every_setting_and_rule_is_documented_and_every_link_leads_somewhere():
    protocol, verdict = (DOCS / "protocol.md").read_text(), (DOCS / "verdict.md").read_text()
    for name, assumed in published.ASSUMED.items():
        row = re.search(rf"(?m)^\| `{name}` .*", protocol)
        assert row, name
        assert ("| assumed |" in row[0]) == assumed, name
    assert all(f"`{name}`" in verdict for name in vars(fss.Rules()))
    for page in [CHECKOUT / "README.md", *DOCS.glob("*.md"), *CHECKOUT.glob("results/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_nothing_heavy(project, command):
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    output = project.run(command, "--help")
    assert "--root" in output
    assert not re.search(r"(?m)\| +(torch|pandas|scipy|matplotlib|submitit)$", output)
