"""The HTTP side of the service."""

DEFAULT_PORT = 8347
