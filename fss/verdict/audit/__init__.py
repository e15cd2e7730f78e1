"""The audit: our own tests of a phase transition, whose error rates are measured."""
