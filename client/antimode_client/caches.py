"""Sees the replies that a framework takes from its cache, whose tool calls still run.

`antimode run` links to this file, so it imports only the standard library and its neighbours.
"""

import inspect
from functools import wraps
from typing import Any

from .answers import current
from .replies import Reply, get, items
from .sent import Sent


def watch_caches(kind: Any, *lookups: str) -> None:
    """Watches the class and its subclasses, with those that are yet to be imported."""

    def watch(cache: Any) -> None:
        for name in vars(cache).keys() & lookups:
            setattr(cache, name, _noting(getattr(cache, name)))
        for subclass in cache.__subclasses__():
            watch(subclass)

    def made(cache: Any, /, **options: Any) -> None:
        super(kind, cache).__init_subclass__(**options)
        watch(cache)

    watch(kind)
    kind.__init_subclass__ = classmethod(made)


def _noting(look_up: Any) -> Any:
    @wraps(look_up)
    def noted(*arguments: Any, **options: Any) -> Any:
        return _note(look_up(*arguments, **options))

    @wraps(look_up)
    async def noted_async(*arguments: Any, **options: Any) -> Any:
        return _note(await look_up(*arguments, **options))

    return noted_async if inspect.iscoroutinefunction(look_up) else noted


def _note(found: Any) -> Any:
    if not (found and (call := current.get()) and call.model_calls.is_open):
        return found
    calls, reply = call.model_calls, Reply()
    try:
        # LangChain keeps a list of generations, of which an agent follows the first.
        first = items(found)[0]
        if reply.add(get(first, "message") or first):
            reply.make_free()
            # One cache may ask another, and its async lookup may be its plain one.
            if not any(map(reply.is_same_as, calls.seen[-1].replies if calls.seen else ())):
                calls.see(Sent.answered_with(reply))
    except Exception as error:
        calls.miss(error)
    return found
