"""Telling the outside world: a durable outbox, and the receivers that it delivers to."""
