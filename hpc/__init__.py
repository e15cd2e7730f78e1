"""Sweeps, and running them on Slurm or locally.

The public surface is the commands: `python -m hpc.submit`, `resume`, `status`, `logs`, `cancel`
and `bench`.
"""

__all__: list[str] = []
