"""Who trains what, and whether it is alive."""
