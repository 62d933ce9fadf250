"""Rollouts in the service: starting them, storing them, guarding them, and serving their flags."""
