"""Purges, damage, roots that cannot be written, and reports that are killed or replaced."""

import ctypes
import json
import shutil

import pandas as pd
import psutil
import pytest
from cluster import wait_for
from helpers import Project, snapshot, write_synthetic_sweep

import fss
from fss.report import folder
from hpc.sweeps import sweep
from observables import UserError

QUICK = ("--rule", "resamples=50")


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("reported"))
    write_synthetic_sweep(project.root, sweep.load(str(project.sweep(fractions=[0.3, 0.5, 0.6]))))
    project.run("fss.report", *QUICK)
    return project


@pytest.fixture
def copy(reported, project):
    shutil.copytree(reported.folder, project.folder, dirs_exist_ok=True)
    return project


def seed_table(project):
    return (project.root / "tiny" / "seeds.csv").read_bytes()


def as_an_ordinary_user():
    """Root may write anywhere, unless it gives up CAP_DAC_OVERRIDE."""
    drop_from_bounding_set = 24
    dac_override = 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, dac_override)


@pytest.mark.system
def test_a_sweeps_folder_alone_and_read_only_gives_the_whole_report(reported, project):
    shutil.copytree(reported.root / "tiny", project.root / "tiny")
    for path in (project.root / "tiny", project.root):
        path.chmod(0o555)
    before = snapshot(project.root)
    options = {"preexec_fn": as_an_ordinary_user}
    assert "with --out" in project.run("fss.report", fails=True, **options)
    output = project.run("fss.report", "--out", "mine", *QUICK, **options)
    assert "only the kept results remain; files: 3 gone" in " ".join(output.split())
    assert snapshot(project.root) == before
    assert (reported.root / "report" / "tiny-add-training-curves.png").exists()
    for path in (reported.root / "report").iterdir():
        if path.name not in (
            folder.PAGE,
            folder.APPENDIX,
            folder.WEB_PAGE,
            ".written.json",
            "verdict.json",
        ):
            assert (project.folder / "mine" / path.name).read_bytes() == path.read_bytes(), path
    (whole,) = json.loads((reported.root / "report" / "verdict.json").read_text())["grids"]
    (kept,) = json.loads((project.folder / "mine" / "verdict.json").read_text())["grids"]
    assert kept["next"]["reused_samples"] == 9  # The next step only adds cells.
    assert kept == whole


@pytest.mark.parametrize("summaries_too", [False, True])
def test_results_outlive_a_purge_and_are_not_trained_again_unasked(reported, copy, summaries_too):
    for path in copy.files()[:2]:
        path.unlink()
    if summaries_too:
        (copy.root / "tiny" / "summaries.json").unlink()
    assert "The files of 2 conditions are gone" in copy.run("fss.aggregate")
    assert seed_table(copy) == seed_table(reported)
    conditions = pd.read_csv(copy.root / "tiny" / "conditions.csv")
    assert conditions["file_state"].tolist() == ["absent", "absent", "sound"]
    assert [(row["state"], "gone" in row["reason"]) for row in copy.status()] == [
        ("done", True),
        ("done", True),
        ("done", False),
    ]
    with pytest.raises(UserError, match="was deleted"):
        fss.load_trajectories("tiny", 7, 0.3, root=copy.root)
    assert "0 to train" in copy.train(copy.sweep(name="other", fractions=[0.3], seeds=2))
    assert len(fss.load_tables("other", root=copy.root).seeds) == 2


def test_they_also_outlive_an_edit_of_the_sweep_and_can_be_trained_again(reported, copy):
    shutil.rmtree(copy.root / "conditions")
    copy.train(copy.sweep(fractions=[0.5]))
    assert len(fss.load_tables("tiny", root=copy.root).seeds) == 3
    copy.train(copy.sweep(fractions=[0.3, 0.5, 0.6]))
    fss.load_tables("tiny", root=copy.root)
    assert seed_table(copy) == seed_table(reported)
    assert "1 to train" in copy.train("tiny.toml", "--retrain", "--fractions", 0.5)
    states = fss.load_tables("tiny", root=copy.root).conditions["file_state"]
    assert states.tolist() == ["absent", "sound", "absent"]


def test_a_file_damaged_after_it_was_read_is_named_and_changes_no_number(reported, copy):
    path = copy.files()[0]
    htc = fss.load_trajectories("tiny", 7, 0.3, root=copy.root).values["htc"].tobytes()
    path.write_bytes(path.read_bytes().replace(htc, bytes(len(htc))))
    assert f"{path} is damaged or foreign. Its kept results are used" in copy.run("fss.aggregate")
    assert seed_table(copy) == seed_table(reported)


def test_a_killed_report_leaves_no_process_and_no_page_without_its_figures(copy):
    shutil.rmtree(copy.root / "report")
    if len(psutil.Process().cpu_affinity()) < 2:
        pytest.skip("on one core a report starts no other process")
    process = copy.start("fss.report", *QUICK)
    children = wait_for(lambda: psutil.Process(process.pid).children(recursive=True)[1:])
    process.kill()
    process.communicate(timeout=60)  # It ends when every child has closed the pipe.
    wait_for(lambda: all(not c.is_running() or c.status() == "zombie" for c in children), 30)
    assert not (copy.root / "report" / "report.md").exists()


def test_a_report_removes_what_an_earlier_one_wrote_and_nothing_else(tmp_path):
    def names():
        return {path.name for path in tmp_path.iterdir()} - {".written.json"}

    (tmp_path / "mine.png").touch()
    folder.publish(tmp_path, {"report.md": b"1", "a.png": b"a", "next.toml": b"seeds = 1"})
    assert names() == {"report.md", "mine.png", "a.png", "next.toml"}
    (tmp_path / "next.toml").write_text("seeds = 2")
    folder.publish(tmp_path, {"report.md": b"2", "b.png": b"b"})
    assert names() == {"report.md", "mine.png", "b.png", "next.toml"}
    assert json.loads((tmp_path / ".written.json").read_text()).keys() == {"report.md", "b.png"}


def test_the_page_is_replaced_only_when_its_figures_are_in_place(tmp_path):
    folder.publish(tmp_path, {"report.md": b"shows a", "a.png": b"a"})
    (tmp_path / "c.png").mkdir()
    with pytest.raises(IsADirectoryError):
        folder.publish(tmp_path, {"report.md": b"shows b and c", "b.png": b"b", "c.png": b"c"})
    assert (tmp_path / "report.md").read_bytes() == b"shows a"
    assert (tmp_path / "a.png").exists()
    (tmp_path / "c.png").rmdir()
    folder.publish(tmp_path, {"report.md": b""})
    assert not list(tmp_path.glob("*.png"))
