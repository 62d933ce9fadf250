"""Canary against baseline: matching, checks and verdicts. No I/O."""
