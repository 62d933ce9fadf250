"""The types of criterion that need no model, one a file."""
