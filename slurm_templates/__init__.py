"""The packaged site profiles."""
