"""Data collapse: m = size^(−β/ν) · F((control − critical) · size^(1/ν)), from arrays."""
