"""The tests of a grid, and the verdict that holds what they found."""
