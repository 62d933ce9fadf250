"""Users' functions, each in a process of its own, so that no call can stop the service."""
