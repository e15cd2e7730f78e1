"""Site profiles, the batch script and the dry run. None of this needs Slurm."""

import json
import math
import re
import subprocess
import sys

import pytest
from helpers import DATA, toml

from hpc.jobs.launch import Launch
from hpc.jobs.resources import Options, Resources
from hpc.jobs.site import Site
from hpc.run import batch, profiles
from hpc.sweeps import toml_file
from observables.support.errors import UserError


def script_of(tmp_path, **values):
    resources = Resources(toml_file.validate(Site, values), Options())
    return batch.array(Launch.new(tmp_path, "a", "array"), resources, 5, 2).script


def test_a_dry_run_needs_no_slurm_and_writes_nothing(project):
    project.env["PATH"] = str(project.folder)
    output = project.run("hpc.submit", "coarse", "--partition", "a100", "--dry-run")
    assert "390 conditions of 50 seeds" in output
    assert re.search(r"[\d.]+ GPU-hours.*assumed", output)
    assert "18 GB of logs" in output
    assert re.findall(r'keep = "(\w+)": (\d+)', output) == [
        ("all", "118"),
        ("weights", "51"),
        ("logs", "18"),
    ]
    script = output[output.index("#!/bin/bash") :].replace(str(project.root), "ROOT")
    script = re.sub(r"coarse-[-\da-f]+", "LAUNCH", script.replace(sys.executable, "PYTHON"))
    assert (
        re.sub(r"code/[^$]+", "code/VERSION", script).strip()
        == (DATA / "coarse.sh").read_text().strip()
    )
    assert "no Slurm here" in project.run("hpc.submit", "coarse", "--site", "h100", fails=True)
    assert list(project.folder.iterdir()) == []


def test_narrowing_and_the_benchmark_shape_the_estimate(project):
    row = {"method": "ours", "precision": "tf32", "p": 113, "flops": 1e12, "processes": 1}
    project.root.mkdir()
    (project.root / "bench-cuda.json").write_text(json.dumps({"device": "X9", "results": [row]}))
    narrow = ["--operations", "add", "--primes", 113, "--fractions", 0.3, 0.4, "--seeds", 9]
    output = project.run("hpc.submit", "coarse", "--site", "a100", "--dry-run", *narrow)
    assert "2 conditions of 9 seeds" in output
    # Nine seeds cost a card as much as 16: 1,280,000 seed-steps of about 2.9 GFLOP each.
    assert re.search(r"1\.0\d+ GPU-hours.*measured on X9", output)


def test_the_dry_run_prices_the_card_that_the_profile_names(project):
    def estimate(*where):
        output = project.run("hpc.submit", "near-critical", *where, "--dry-run")
        hours, basis = re.search(r"([\d.]+) GPU-hours(.*)", output).groups()
        return float(hours), basis

    (slow, a100) = estimate("--site", "a100")
    (fast, h100) = estimate("--site", "h100")
    assert ("one A100" in a100, "one H100" in h100) == (True, True)
    assert fast < slow / 2
    row = {"method": "ours", "precision": "tf32", "p": 113, "flops": 1e12, "processes": 1}
    project.root.mkdir()
    bench = {"device": "NVIDIA A100-SXM4-40GB", "results": [row]}
    (project.root / "bench-cuda-a100.json").write_text(json.dumps(bench))
    assert estimate("--site", "h100", "--partition", "a100") == (fast, h100)
    assert "measured on NVIDIA A100" in estimate("--partition", "gpu_a100")[1]


def test_the_packaged_profiles_load_and_the_default_shows_the_defaults():
    names = toml_file.packaged_names(profiles.TEMPLATES)
    assert names == ["a100", "cpu", "h100", "preemptible", "whole-node"]
    assert [profiles.load(name) == Site() for name in names] == [True, False, False, False, False]


def test_a_profile_can_say_what_sites_demand(tmp_path):
    script = script_of(
        tmp_path,
        account="phys",
        qos="long",
        exclude="gpu[07,12]",
        requeue=False,
        python="/opt/my python",
        srun_args=["--cpu-bind=none"],
        sbatch={"gpus-per-node": "a100:1", "mem-per-gpu": "40G", "exclusive": True},
    )
    options = {"account=phys", "qos=long", "exclude='gpu[07,12]'", "no-requeue", "exclusive"}
    options |= {"gpus-per-node=a100:1", "mem-per-gpu=40G"}
    assert options <= set(re.findall(r"#SBATCH --(.*)", script))
    assert re.search(r"--cpu-bind=none bash \S+/above_wrapper.sh \S+ '/opt/my python'", script)
    assert not re.search("wckey|gres|--mem=|--requeue", script)


def test_the_warning_comes_after_a_short_job_has_started(tmp_path):
    assert "--signal=USR2@30\n" in script_of(tmp_path, time_minutes=1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"account": "a\nrm -rf ~"}, "account.*would misread"),
        ({"sbatch.comment": "a\\"}, "comment.*would misread"),
        ({'sbatch."a b"': 1}, "not a long sbatch option"),
        ({"sbatch.time": 5}, "time_minutes instead"),
        ({"time_minutes": 0}, "at least 1"),
        ({"partiton": "a"}, "unknown key 'partiton'"),
    ],
)
def test_bad_profiles_are_refused_by_name(tmp_path, values, message):
    (path := tmp_path / "site.toml").write_text(toml(values))
    with pytest.raises(UserError, match=message):
        profiles.load(str(path))


def test_text_stays_in_its_place_when_bash_runs_the_script(project):
    text = "x'; touch pwned; $(touch pwned) `touch pwned` \" #"
    project.stand_in("srun", 'printf "%s\\n" "$@" "$TORCHINDUCTOR_CACHE_DIR"')
    script = script_of(project.folder / text, python=text, compile_cache=text, srun_args=[text])
    ran = subprocess.run(
        ["bash", "-c", script], cwd=project.folder, env=project.env, capture_output=True, text=True
    )
    assert ran.stdout.count(text) == 6
    assert not (project.folder / "pwned").exists()


@pytest.mark.parametrize(
    ("cache", "expanded"),
    [
        ("$A/x y", "/a b/x y"),
        ("${A}1", "/a b1"),
        ("~/c", "/home/c"),
        ("$B", "/dev/null/B-is-unset"),
    ],
)
def test_variables_in_the_compile_cache_expand_on_the_node(project, cache, expanded):
    project.stand_in("srun", 'echo "$TORCHINDUCTOR_CACHE_DIR" "${SLURM_JWT-none}"')
    env = project.env | {"A": "/a b", "HOME": "/home", "SLURM_JWT": "token"}
    script = script_of(project.folder, compile_cache=cache)
    printed = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    assert re.search(f"(?m)^{expanded}/torchinductor_\\w+ none$", printed)


@pytest.mark.parametrize(
    ("sbatch", "device", "count"),
    [
        ({"gres": "gpu:a100:4"}, "cuda", 4),
        ({"gres": "lscratch:100,gpu:2"}, "cuda", 2),
        ({"gpus-per-node": "h100:8", "exclusive": True}, "cuda", 8),
        ({"gres": "gpu:a100"}, "cuda", 1),
        ({"exclusive": True}, "cuda", 0),
        ({"cpus-per-task": 64}, "cpu", 64),
    ],
)
def test_what_a_profile_reserves(sbatch, device, count):
    assert toml_file.validate(Site, {"sbatch": sbatch}).devices_reserved(device) == count


def test_the_dry_run_counts_what_is_billed_and_each_shared_condition_once(project):
    def hours(*arguments):
        output = project.run("hpc.submit", *arguments, "--dry-run")
        used, billed = re.search(r"time: (\S+) (?s:.*?)Billed: (\S+)", output).groups()
        return float(used), float(billed), output

    four = project.site(sbatch__gres="gpu:4")
    used, billed, output = hours("coarse", "--site", four)
    start_up = int(re.search(r"assumed (\d+) s of start-up", output)[1]) / 3600
    assert billed == pytest.approx(4 * (used + 390 * start_up), rel=0.01)
    assert "warning: a task uses only 1 of them. Add --pack" in output
    used, billed, output = hours("coarse", "phase-map", "--site", "whole-node")
    assert used < billed < 1.05 * used
    assert f"Packed tasks: {math.ceil(used / 8)}" in output  # Each has 4 GPUs for 2 hours.
    assert "In all: 460 conditions" in output
    assert not re.search("warning|--array|--gres", output)
    assert "#SBATCH --mem=0" in output
    assert "#SBATCH --gpus-per-node=4" in output


def test_the_price_is_a_range_until_the_card_is_measured(project):
    def estimate():
        return project.run("hpc.submit", "near-critical", "--partition", "a100", "--dry-run")

    ranges = re.findall(r"(\S+) GPU-hours \(between (\S+) and (\S+)\)", estimate())
    assert len(ranges) == 2
    assert all(float(low) < float(likely) < float(high) for likely, low, high in ranges)
    row = {"method": "ours", "precision": "tf32", "p": 113, "flops": 4e13, "processes": 1}
    project.root.mkdir()
    measurement = json.dumps({"device": "NVIDIA A100", "results": [row]})
    (project.root / "bench-cuda.json").write_text(measurement)
    assert "between" not in estimate()


@pytest.mark.parametrize(
    ("flags", "cures"),
    [
        (["--partition", "a100"], ["--pack", "--site cpu"]),
        (["--partition", "a100", "--pack"], ["--site cpu"]),
        (["--site", "cpu"], ["--pack"]),
    ],
)
def test_where_start_up_outweighs_training_the_cures_are_named(project, flags, cures):
    output = project.run("hpc.submit", project.sweep(primes=[7, 11]), *flags, "--dry-run")
    (advice,) = re.findall("start-up would outweigh training.*", output)
    assert re.findall("--pack|--site cpu", advice) == cures


def test_a_root_that_slurm_would_misread_is_refused(project):
    flags = ["--partition", "a100", "--root", "100%"]
    assert "holds '%'" in project.run("hpc.submit", "demo", *flags, fails=True)
