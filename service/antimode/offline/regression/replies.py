"""The files that are links to the client's look for the reader of replies beside them."""

from antimode.events.replies import Reply, get, is_opaque, is_reply, items, read_call

__all__ = ["Reply", "get", "is_opaque", "is_reply", "items", "read_call"]
