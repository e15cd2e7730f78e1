"""The manual's examples run, and what it lists is complete."""

import argparse
import importlib
import re
import shlex
import subprocess
import sys

import pytest
from helpers import CHECKOUT

import fss
from fss.report import published

DOCS = CHECKOUT / "docs"
PAGES = [*CHECKOUT.glob("*.md"), *DOCS.glob("*.md"), *CHECKOUT.glob("results/**/*.md")]
COMMAND_MODULES = [
    ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
    for pattern in ("hpc/*.py", "hpc/*/__main__.py", "fss/*.py", "fss/*/__main__.py")
    for path in sorted(CHECKOUT.glob(pattern))
    if '__name__ == "__main__"' in path.read_text()
]
COMMANDS = [module.removesuffix(".__main__") for module in COMMAND_MODULES]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page):
    return re.findall(r"```(\w+) tested(?::(\S+))?\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.system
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


def test_every_setting_and_rule_is_documented():
    settings = (DOCS / "replicate.md").read_text()
    verdict = (DOCS / "verdict.md").read_text()
    for name, assumed in published.ASSUMED.items():
        row = re.search(rf"(?m)^\| `{name}` .*", settings)
        assert row, name
        assert ("| assumed |" in row[0]) == assumed, name
    assert all(f"`{name}`" in verdict for name in vars(fss.Rules()))


def test_every_link_leads_to_a_file_and_to_one_of_its_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.is_file(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)


def test_the_index_lists_every_page():
    listed = re.findall(r"(?m)^- \[.*?\]\((\S+)\)", (DOCS / "index.md").read_text())
    assert {page.name for page in DOCS.glob("*.md")} - set(listed) == {"index.md"}


@pytest.mark.parametrize("module", COMMAND_MODULES)
def test_a_command_has_a_parser_whose_flags_all_have_help(module):
    parser = importlib.import_module(module).parser()
    assert isinstance(parser, argparse.ArgumentParser)
    assert parser.description
    assert [action.dest for action in parser._actions if not action.help] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_nothing_heavy(project, command):
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    output = project.run(command, "--help")
    assert "--root" in output
    assert not re.search(r"(?m)\| +(torch|pandas|scipy|matplotlib|submitit)$", output)
