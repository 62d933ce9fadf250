"""Requests that are kept with their text, where the configuration asks for that."""
