"""Scores that come after their events, and how the two meet."""
