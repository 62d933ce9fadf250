"""The event, the mapping from users' records onto it, and one reader a format."""
