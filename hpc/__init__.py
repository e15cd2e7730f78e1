"""Sweeps, and running them on Slurm or locally.

The public surface is the commands: `python -m hpc.submit`, `resume`, `status`, `logs`, `cancel`,
`measure`, `merge` and `bench`.
"""

import sys
from pathlib import Path

__all__: list[str] = []

# `python -m` looks in the working folder first, where a user's model.py would hide our package.
if sys.argv[:1] == ["-m"] and any(word.startswith("hpc.") for word in sys.orig_argv):
    _top = str(Path(__file__).parents[1])
    _here = str(Path.cwd())
    sys.path[:] = [folder for folder in sys.path if folder not in ("", _here) or _here == _top]
