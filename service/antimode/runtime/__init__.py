"""Wiring: the service, its backends, and what its routes call."""
