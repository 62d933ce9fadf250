"""The people who share a service: their roles, their tokens, and the log of what they did."""
