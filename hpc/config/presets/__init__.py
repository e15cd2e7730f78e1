"""The packaged sweeps."""
