"""The HTTP side of the service."""

from pathlib import Path

DEFAULT_DATA_DIR = Path("antimode-data")
DEFAULT_PORT = 8347
