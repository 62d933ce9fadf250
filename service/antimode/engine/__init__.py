"""The one fold and the one look, for the service and for files. It never asks a clock."""
