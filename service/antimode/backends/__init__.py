"""The log and the store. They carry and keep bytes, and hold no domain rule."""
