"""Launching conditions, on this machine or on Slurm."""
