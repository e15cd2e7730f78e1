"""The threshold of generalisation: its midpoint and width by size, start and time."""
