"""Asking OpenAI-compatible endpoints, within the limits on concurrency, time and spending."""

import asyncio
import logging
import math
import os
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, NamedTuple

import httpx
import msgspec

from antimode.config import Config
from antimode.errors import InputError, UnavailableError
from antimode.events.event import Event, printable, shorten
from antimode.events.prices import Prices
from antimode.judging.budget import Budget
from antimode.rubric.judge.prompt import MAX_REPLY_TOKENS, Evidence, as_text
from antimode.rubric.judge.settings import JudgeSettings
from antimode.rubric.score import UNSCORED, Score
from antimode.schema import format_duration

logger = logging.getLogger(__name__)

OVER_CAP = "the judge's spending cap, judging.daily_usd, is reached"
_UNKNOWN_USD_A_TOKEN = 15e-6, 75e-6
"""In and out, for a model with no known price: dear, so that the cap errs toward stopping."""
_MAX_REPLY_BYTES = 1 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 120.0
_FAILURES_OF_AN_OUTAGE = 20
"""After this many questions in a row have failed, each gets one attempt until one succeeds."""
_HINTS = {
    400: "; if it refuses a parameter, set that to null under `parameters`",
    401: "; check key_env",
    403: "; check key_env",
    404: "; check url and model",
}
_Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class Answer(NamedTuple):
    score: Score
    model: str | None = None
    """As the endpoint reports it."""


class _Message(msgspec.Struct):
    content: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None


@dataclass
class _AttemptError(Exception):
    reason: str
    """Stored and shown, so it quotes no URL, key or reply."""
    retry: bool = True
    billed: bool = True
    """The endpoint may have done the work."""
    retry_after: float = 0.0


class _Endpoint:
    def __init__(self, name: str, settings: JudgeSettings) -> None:
        url = httpx.URL(str(settings.url))
        base = url.path.rstrip("/").removesuffix("/chat/completions")
        self.url = url.copy_with(path=f"{base}/chat/completions")
        self.prompt = settings.prompt
        self.headers = {"content-type": "application/json", "user-agent": "antimode"}
        if settings.key_env:
            key = os.environ.get(settings.key_env, "").strip()
            if not (key and key.isascii() and key.isprintable()):
                # Not quoted: people paste the key itself there.
                raise InputError(
                    f"rubric.{name}.key_env: the environment variable that it names is not set "
                    "to one line of ASCII"
                )
            self.headers["authorization"] = f"Bearer {key}"


class JudgeClient:
    """Works in a thread of its own. Raises InputError at once if a key is missing."""

    def __init__(self, config: Config, budget: Budget) -> None:
        self._limits, self._prices, self._budget = config.judging, Prices(config.prices), budget
        self._endpoints = {
            name: _Endpoint(name, settings)
            for name, settings in config.rubric.items()
            if isinstance(settings, JudgeSettings)
        }
        self._not_before: dict[httpx.URL, float] = defaultdict(float)
        self._failures: Counter[str] = Counter()
        self._slots = asyncio.Semaphore(self._limits.concurrency)
        self._http = httpx.AsyncClient(timeout=None, limits=httpx.Limits(max_connections=None))
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="judge", daemon=True)
        self._thread.start()
        for name, endpoint in self._endpoints.items():
            if math.isnan(self._price(endpoint.prompt.model, 1, 1)):
                logger.warning(
                    "rubric.%s: its model has no known price, so the spending cap assumes a high "
                    "one. Give the true one under `prices`",
                    name,
                )

    def ask(self, criterion: str, evidence: Evidence, until: float = math.inf) -> Future[Answer]:
        """No attempt starts after the Unix time `until`."""
        return asyncio.run_coroutine_threadsafe(self._ask(criterion, evidence, until), self._loop)

    def close(self) -> None:
        """Cancels what is in flight."""
        # An abandoned generator closes its client whenever it is collected, even at exit.
        if not sys.is_finalizing():
            self._loop.call_soon_threadsafe(self._closing.set)
            if threading.current_thread() is not self._thread:
                self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        asking = asyncio.all_tasks() - {asyncio.current_task()}
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)
        await self._http.aclose()

    async def _ask(self, criterion: str, evidence: Evidence, until: float) -> Answer:
        endpoint = self._endpoints[criterion]
        async with self._slots:
            down = self._failures[criterion] >= _FAILURES_OF_AN_OUTAGE
            try:
                completion = await self._persist(
                    endpoint, evidence, until, 1 if down else self._limits.attempts
                )
            except _AttemptError as error:
                self._failures[criterion] += 1
                return Answer(Score(UNSCORED, error.reason))
        self._failures[criterion] = 0
        choice, model = completion.choices[0], shorten(printable(completion.model or "")) or None
        if choice.finish_reason == "length":
            return Answer(
                Score(UNSCORED, "the judge's answer was cut off at its token limit"), model
            )
        return Answer(endpoint.prompt.read(choice.message.content or ""), model)

    async def _persist(
        self, endpoint: _Endpoint, evidence: Evidence, until: float, attempts: int
    ) -> _Completion:
        request, earliest = endpoint.prompt.request(evidence), 0.0
        last = _AttemptError("the judge asked for a longer pause than there was time for")
        for attempt in range(attempts):
            # Retry-After speaks for the endpoint, so it holds back the other questions too.
            while (pause := max(earliest, self._not_before[endpoint.url]) - time.time()) > 0:
                if pause > min(_LONGEST_PAUSE, until - time.time()):
                    raise last
                await asyncio.sleep(pause)
            try:
                return await self._paid_attempt(endpoint, request)
            except _AttemptError as error:
                if not error.retry:
                    raise
                last, now = error, time.time()
            self._not_before[endpoint.url] = max(
                self._not_before[endpoint.url], now + min(last.retry_after, 3600)
            )
            earliest = now + min(_FIRST_PAUSE * 2**attempt, 30) * random.uniform(0.5, 1)
        raise last

    async def _paid_attempt(self, endpoint: _Endpoint, request: dict[str, Any]) -> _Completion:
        body, model = as_text(request).encode(), endpoint.prompt.model
        limit = request.get("max_completion_tokens", request.get("max_tokens"))
        # No token is shorter than a byte.
        cost = most = self._cost(
            model, len(body), limit if type(limit) is int else MAX_REPLY_TOKENS
        )
        day = await asyncio.to_thread(self._budget.reserve, most)
        if day is None:
            raise _AttemptError(OVER_CAP, retry=False)
        try:
            completion = await self._attempt(endpoint, body)
            usage = completion.usage
            if usage and usage.prompt_tokens and usage.completion_tokens is not None:
                cost = self._cost(model, usage.prompt_tokens, usage.completion_tokens)
            return completion
        except _AttemptError as error:
            cost = most if error.billed else 0
            raise
        finally:
            if cost != most:
                with suppress(UnavailableError):
                    await asyncio.to_thread(self._budget.refund, day, most - cost)

    async def _attempt(self, endpoint: _Endpoint, body: bytes) -> _Completion:
        received = bytearray()
        try:
            async with (
                asyncio.timeout(self._limits.timeout),
                self._http.stream(
                    "POST", endpoint.url, content=body, headers=endpoint.headers
                ) as reply,
            ):
                if not reply.is_success:
                    raise _refusal(reply)
                async for chunk in reply.aiter_bytes():
                    received += chunk
                    if len(received) > _MAX_REPLY_BYTES:
                        raise _AttemptError("the judge's reply is over 1 MiB", retry=False)
            return msgspec.json.decode(received, type=_Completion)
        except TimeoutError:
            limit = format_duration(self._limits.timeout)
            raise _AttemptError(f"the judge did not answer within {limit}") from None
        except httpx.ConnectError:
            raise _AttemptError("cannot connect to the judge", billed=False) from None
        except httpx.HTTPError as error:
            raise _AttemptError(f"the judge broke off: {type(error).__name__}") from None
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise _AttemptError("the judge's reply is not a chat completion", retry=False) from None

    def _price(self, model: str, tokens_in: int, tokens_out: int) -> float:
        return self._prices.cost(
            Event(model=model, input_tokens=tokens_in, output_tokens=tokens_out)
        )

    def _cost(self, model: str, tokens_in: int, tokens_out: int) -> float:
        known = self._price(model, tokens_in, tokens_out)
        assumed = tokens_in * _UNKNOWN_USD_A_TOKEN[0] + tokens_out * _UNKNOWN_USD_A_TOKEN[1]
        return assumed if math.isnan(known) else known


def _refusal(reply: httpx.Response) -> _AttemptError:
    status, asked, seconds = reply.status_code, reply.headers.get("retry-after", ""), 0.0
    with suppress(ValueError, OverflowError):
        is_number = asked.replace(".", "", 1).isdecimal()
        seconds = (
            float(asked) if is_number else parsedate_to_datetime(asked).timestamp() - time.time()
        )
    return _AttemptError(
        f"the judge answered {status}{_HINTS.get(status, '')}",
        retry=status in (408, 409, 429) or status >= 500,
        billed=status == httpx.codes.GATEWAY_TIMEOUT,
        retry_after=seconds,
    )
