"""The audit: the paper's links as tests with measured error rates."""
