"""The command that measures the error rates of both rule sets."""
