"""Finds near duplicates from fingerprints. `search` has the steps in order, and docs/audit.md the method.

Matrices are only ever multiplied as whole numbers whose sums their type holds exactly. A result therefore does not
depend on the processor, or on which other images are in the batch.
"""
