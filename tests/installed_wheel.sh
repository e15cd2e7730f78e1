#!/usr/bin/env bash
# Build the wheel, install it outside the checkout, and train and report a tiny sweep with it.
# The argument is a Python that has the dependencies, which are borrowed and not installed again.
set -euo pipefail
dependencies=$("$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
"$1" -m venv "$scratch/venv"
python=$scratch/venv/bin/python
unset PYTHONPATH
export XDG_STATE_HOME=$scratch/state

# The build uses a copy, so that what an earlier build left behind cannot enter the wheel.
mkdir "$scratch/source" "$scratch/work"
tar --create --directory "$checkout" --exclude '*.egg-info' --exclude __pycache__ \
  --anchored --exclude './.*' --exclude ./build --exclude ./runs . |
  tar --extract --directory "$scratch/source"
cd "$scratch/work"
pip=("$python" -m pip --quiet --disable-pip-version-check)
"${pip[@]}" wheel --no-deps --wheel-dir "$scratch/dist" "$scratch/source"
"${pip[@]}" install --no-deps "$scratch"/dist/*.whl

# Python does not run the .pth files of a folder that is added in this way, so the editable
# install of the checkout stays out of sight.
installed=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$dependencies" >"$installed/dependencies.pth"

"$python" - "$scratch/source" "$installed" <<'PYTHON'
import importlib
import sys
from pathlib import Path

source, installed = map(Path, sys.argv[1:])
for name in ("fss", "hpc", "model", "observables", "slurm_templates"):
    (folder,) = importlib.import_module(name).__path__
    assert Path(folder) == installed / name, f"{name} is imported from {folder}"
    for path in (source / name).rglob("*"):
        if path.suffix in (".py", ".toml", ".sh", ".cpp", ".h", ".jinja"):
            assert (installed / path.relative_to(source)).exists(), f"the wheel lacks {path}"
PYTHON
rm -rf "$scratch/source"

cat >tiny.toml <<'TOML'
primes = [7, 11]
fractions = [0.5, 0.6]
seeds = 3
model = { width = 8, layers = 1, heads = 2, feedforward = 16 }
training = { batch_size = 16, max_steps = 100 }
TOML
"$python" -m hpc.submit demo --local --dry-run >/dev/null
"$python" -m hpc.submit tiny.toml --local --device cpu --no-compile
"$python" -m fss.report tiny
"$python" - <<'PYTHON'
import json
from pathlib import Path

(grid,) = json.loads(Path("runs/report/verdict.json").read_text())["grids"]
assert grid["complete"], grid
PYTHON
echo "The installed wheel trains and reports."
