"""The trials of a user's code on a CPU, which a submit makes before anything is queued."""
