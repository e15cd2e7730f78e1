"""The tests of a grid and their conclusions, as numbers. `fss.report` puts them into words."""
