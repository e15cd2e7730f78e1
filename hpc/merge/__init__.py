"""Bringing another root's results into this one. Nothing here runs a user's code or trusts it."""
