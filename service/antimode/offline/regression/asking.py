"""Putting cases to a user's function, several at once."""

import inspect
import logging
import math
import pkgutil
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterable
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from typing import Any

import anyio
from anyio import to_thread

from antimode.errors import InputError
from antimode.offline.regression import watch
from antimode.offline.regression.answers import Answer, Call, Fields, current, merged

Function = Callable[[Call], Any]
Done = Callable[[Fields, BaseException | None], None]
_logger = logging.getLogger(__name__)
_IDENTITY = ("id", "variant", "pair", "unit", "input")


def load_function(name: str, folders: Iterable[Path]) -> Function:
    if ":" not in name:
        raise InputError(f"--function {name}: write module:function")
    sys.path[:0] = [str(folder.resolve()) for folder in folders]
    try:
        function: Function = pkgutil.resolve_name(name.replace(".py:", ":"))
    except (Exception, SystemExit) as error:
        raise InputError(f"--function {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise InputError(f"--function {name}: that is not a function")
    return function


def ask_all(
    function: Function,
    requests: Iterable[Fields],
    concurrency: int,
    timeout: float,
    done: Done,
    payload: Fields,
) -> None:
    """`done` gets each event as it ends. A call that raises or times out is an error event."""
    waiting = iter(requests)

    async def work() -> None:
        for request in waiting:
            done(*await _ask(function, request, timeout, deepcopy(payload)))

    async def together() -> None:
        async with anyio.create_task_group() as group:
            for _ in range(concurrency):
                group.start_soon(work)

    try:
        anyio.run(together)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _ask(
    function: Function, request: Fields, timeout: float, payload: Fields
) -> tuple[Fields, BaseException | None]:
    given = deepcopy(request)
    known: Fields = {name: given[name] for name in ("context", "attributes") if name in given}
    call = Call(given["variant"], given["input"], True, given.get("unit"), known, payload)
    watch.install()
    current.set(call)
    in_thread = partial(
        to_thread.run_sync, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(math.inf)
    )
    answer, failure, began, clock = Answer(None), None, time.time(), time.perf_counter()
    try:
        with anyio.fail_after(timeout):
            returned = await in_thread(function, call)
            answer = Answer(await returned if inspect.isawaitable(returned) else returned)
            if isinstance(answer.stream, AsyncIterator):
                async for piece in answer.stream:
                    answer.add(piece)
            elif answer.stream is not None:
                await in_thread(_drain, answer)
    except (Exception, SystemExit) as error:
        failure = error
    outcome: Fields = {"time": began, "latency_ms": (time.perf_counter() - clock) * 1000}
    outcome |= answer.with_calls(call.model_calls)
    for trouble in answer.troubles(call.model_calls):
        _warn_once(*trouble)
    if failure is not None:
        outcome["error"] = type(failure).__name__
    own = {name: request[name] for name in _IDENTITY if name in request}
    return merged(request, outcome) | own, failure


@cache
def _warn_once(message: str, kind: str) -> None:
    _logger.warning(message, kind)


def _drain(answer: Answer) -> None:
    for piece in answer.stream:
        answer.add(piece)
