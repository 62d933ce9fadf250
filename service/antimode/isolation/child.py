"""The process in which a user's function runs. It imports little, so that it restarts quickly.

It is sent items in batches, and writes a line of JSON after every call. So the parent waits for
no reply in between, and still knows which call hung or crashed.
"""

import faulthandler
import importlib
import inspect
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

RETURNED, RAISED, PAUSED = range(3)
_ORPHAN_SECONDS = 30
Adapter = Callable[[Callable[..., Any]], Callable[[Any], Any]]


class Target(NamedTuple):
    path: str
    base_dir: Path
    source: bytes | None
    """Of a module beside the configuration, as first read, so that a restart runs no later edit."""
    adapter: Adapter | None
    timeout: float


def serve(batches: Connection, replies: Connection, target: Target) -> None:
    def reply(*parts: object) -> None:
        line = f"{json.dumps(parts)}\n".encode()
        while line:
            line = line[os.write(replies.fileno(), line) :]

    try:
        function, sources = _load(target)
        call = target.adapter(function) if target.adapter else function
    except ValueError as error:
        return reply(RAISED, str(error))
    reply(RETURNED, sources)
    while True:
        items, seconds = batches.recv()
        # Where the parent's death sends no signal, this still ends a hung call.
        faulthandler.dump_traceback_later(
            seconds + target.timeout + _ORPHAN_SECONDS, exit=True, file=2
        )
        until = time.monotonic() + seconds
        for item in items:
            try:
                reply(RETURNED, call(item))
            except BaseException as error:
                reply(RAISED, type(error).__name__, str(error))
            if time.monotonic() > until:
                break
        faulthandler.cancel_dump_traceback_later()
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        reply(PAUSED)


def _load(target: Target) -> tuple[Callable[..., Any], list[str | None]]:
    """The function, and the source of the modules that export and define it."""
    name, _, attributes = target.path.partition(":")
    sys.path.append(str(target.base_dir))
    try:
        module = function = _import(name, target)
        for attribute in attributes.split("."):
            function = getattr(function, attribute)
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}"
        raise ValueError(f"cannot import '{target.path}': {cause}") from None
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise ValueError(f"'{target.path}' must be a plain function, not async")
    inner = function.func if isinstance(function, partial) else function
    home = inspect.getmodule(inspect.unwrap(inner))
    own = _source(module) if target.source is None else _text(target.source)
    return function, [own, own if home is module else _source(home)]


def _import(name: str, target: Target) -> Any:
    if target.source is None:
        return importlib.import_module(name)
    # Under a name of its own, since it may share one with a module that is already imported.
    module = sys.modules[f"{name}_beside"] = ModuleType(f"{name}_beside")
    module.__file__ = str(target.base_dir / f"{name}.py")
    exec(compile(target.source, module.__file__, "exec"), vars(module))
    return module


def _source(module: ModuleType | None) -> str | None:
    file = Path(getattr(module, "__file__", None) or "")
    return _text(file.read_bytes()) if file.suffix == ".py" and file.is_file() else None


def _text(source: bytes) -> str:
    """With line ends made equal, so that a Windows checkout has the same fingerprint."""
    return source.decode("latin-1").replace("\r\n", "\n").replace("\r", "\n")
