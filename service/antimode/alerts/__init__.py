"""Alerts in the service and in replay: looking at the stored counts, and announcing changes."""
