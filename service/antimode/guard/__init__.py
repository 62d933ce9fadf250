"""Canary against baseline: matching, checks and verdicts. No I/O.

Start at `trial.py`. `intake` lets events settle and matches them, `inference` tests them against
the `plan`, `health` counts what is missing, `assessment` gathers the grounds for a `verdict`, and
`report` puts them in words. `comparison.py` does the same at one look, for an offline set.
"""
