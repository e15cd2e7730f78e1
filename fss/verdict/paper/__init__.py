"""The paper's rules (Bi et al., arXiv:2603.24746)."""
