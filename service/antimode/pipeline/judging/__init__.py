"""Asking model judges: for files, and for live traffic from a queue in the store."""
