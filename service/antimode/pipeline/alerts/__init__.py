"""The drift detector joined to the rolling windows, in the service and in replay."""
