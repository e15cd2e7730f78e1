"""Errors, and what every command has in common."""
