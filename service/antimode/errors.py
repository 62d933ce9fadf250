"""Errors that are shown to the user as they are. None may quote a prompt, an answer or a secret."""


class AntimodeError(Exception):
    """Something that the user can put right. Commands exit 2 on it."""


class InputError(AntimodeError, ValueError):
    """A bad configuration, file, row or request. The message names the place."""


class TooLargeError(InputError):
    """Input past a stated limit of size or nesting."""


class NotFoundError(AntimodeError):
    """A name that the service does not know."""

    code = "unknown_name"
    """In the service's answer, this tells it from the 404 of a wrong address."""


class ConflictError(AntimodeError):
    """A request that the present state does not allow."""


class UnavailableError(AntimodeError):
    """The log or the store cannot take work now. The same call may succeed later."""
