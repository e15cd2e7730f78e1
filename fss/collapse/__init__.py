"""The command that fits a data collapse."""
