"""The stored formats, and where they lie in a root."""
