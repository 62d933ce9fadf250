"""Counts in the store: rolling windows and counters, kept as sorted runs."""
