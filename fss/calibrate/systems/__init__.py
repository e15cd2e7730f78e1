"""Simulated systems whose truth is known, and their samplers."""
