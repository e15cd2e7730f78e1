"""A user's own code: running it, and trying it before anything is queued."""
