"""Distributions by variant and slice, and what has changed in them. No I/O."""
