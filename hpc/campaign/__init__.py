"""Campaigns: sweeps that choose their own points, round after round, within a budget."""
