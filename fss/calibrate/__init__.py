"""The command that measures error rates on systems whose truth is known.

`error_rates`, `campaigns`, `forecasts`, `precision` and `collapses` are its five modes. Each has
`measure`, which yields the results, and `as_tables`. A replicate is one independent simulation of a
whole study. `systems`, `thresholds`, `learners` and `held_out` list the systems, and `spins`,
`networks`, `chances` and `steps` hold their samplers.
"""
