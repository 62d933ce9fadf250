"""`answers.py` is a link to the client's file, and looks for the reader of replies beside it."""

from antimode.events.replies import Reply
from antimode.events.shapes import is_opaque, is_reply

__all__ = ["Reply", "is_opaque", "is_reply"]
