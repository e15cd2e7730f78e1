"""The command that measures error rates on systems whose truth is known."""
