"""Files: score, profile, compare, replay, plan."""
