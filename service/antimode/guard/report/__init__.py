"""The evidence in each metric's own units, and in words."""
