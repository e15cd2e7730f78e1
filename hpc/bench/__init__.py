"""The benchmark, its baselines, and the check of a node."""
