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
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import httpx
import msgspec

from antimode.config import Config
from antimode.errors import InputError, UnavailableError
from antimode.events.event import Event, printable, shorten
from antimode.events.prices import Prices
from antimode.judging.budget import Budget
from antimode.judging.replies import CUT_PROMPT, SCHEMA, AttemptError, Completion, completion_of
from antimode.network import unproxied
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
_REASONING_TOKENS = 8192


class JudgeAnswer(NamedTuple):
    score: Score
    model: str | None = None
    """As the endpoint reports it."""


class _Endpoint:
    def __init__(self, name: str, settings: JudgeSettings) -> None:
        url = httpx.URL(str(settings.url))
        base = url.path.rstrip("/").removesuffix("/chat/completions")
        self.url = url.copy_with(path=f"{base}/chat/completions")
        self.prompt = settings.prompt
        self.adapted: dict[str, Any] = {}
        """Changes to the default parameters that this model has turned out to need."""
        self.most_tokens: int | None = None
        """Billed for one answer so far. Reasoning can take it far past the limit that is sent."""
        self.first_answer = asyncio.Lock()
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

    def request(self, evidence: Evidence, changes: dict[str, Any]) -> dict[str, Any]:
        request = self.prompt.request(evidence) | changes
        return {name: value for name, value in request.items() if value is not None}

    def adaptation(self, request: dict[str, Any], refused: str | None) -> dict[str, Any]:
        """What to change after a refused parameter, or else after reasoning that was cut off.

        What the user has set is never changed.
        """
        limit = "max_tokens" if "max_tokens" in request else "max_completion_tokens"
        changes: dict[str, Any] = {}
        if refused == "temperature":
            changes = {refused: None}
        elif refused == SCHEMA and "response_format" in request:
            changes = {"response_format": None}
        elif refused == "max_completion_tokens":
            changes = {refused: None, "max_tokens": request[refused]}
        elif not refused and request.get(limit) == MAX_REPLY_TOKENS:
            changes = {limit: _REASONING_TOKENS}
        return {} if changes.keys() & self.prompt.parameters else changes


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
        self._unsettled, self._settled = 0, asyncio.Condition()
        self._slots = asyncio.Semaphore(self._limits.concurrency)
        self._http = httpx.AsyncClient(
            timeout=None,
            limits=httpx.Limits(max_connections=None),
            mounts=unproxied(endpoint.url for endpoint in self._endpoints.values()),
        )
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

    def ask(
        self, criterion: str, evidence: Evidence, until: float = math.inf
    ) -> Future[JudgeAnswer]:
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

    async def _ask(self, criterion: str, evidence: Evidence, until: float) -> JudgeAnswer:
        endpoint = self._endpoints[criterion]
        async with self._slots:
            down = self._failures[criterion] >= _FAILURES_OF_AN_OUTAGE
            attempts = 1 if down else self._limits.attempts
            try:
                async with self._turn(endpoint):
                    completion = await self._adapt(endpoint, evidence, until, attempts)
            except AttemptError as error:
                self._failures[criterion] += 1
                return JudgeAnswer(Score(UNSCORED, error.reason))
        self._failures[criterion] = 0
        model = shorten(printable(completion.model or "")) or None
        if completion.cut_prompt(endpoint.prompt.request(evidence)):
            return JudgeAnswer(Score(UNSCORED, CUT_PROMPT), model)
        if completion.trouble:
            return JudgeAnswer(Score(UNSCORED, completion.trouble), model)
        return JudgeAnswer(endpoint.prompt.read(completion.text), model)

    @asynccontextmanager
    async def _turn(self, endpoint: _Endpoint) -> AsyncIterator[None]:
        """Until an answer has shown what one costs, they go one by one where the cap is near."""
        if endpoint.most_tokens is None:
            dearest = self._cost(endpoint.prompt.model, 0, 4 * _REASONING_TOKENS)
            spent = (await asyncio.to_thread(self._budget.today)).usd
            if spent + dearest * self._limits.concurrency > self._limits.daily_usd:
                async with endpoint.first_answer:
                    if endpoint.most_tokens is None:
                        yield
                        return
        yield

    async def _adapt(
        self, endpoint: _Endpoint, evidence: Evidence, until: float, attempts: int
    ) -> Completion:
        """Reasoning models take no temperature, and need room to think."""
        changes = dict(endpoint.adapted)
        while True:
            request = endpoint.request(evidence, changes)
            try:
                completion = await self._persist(endpoint, request, until, attempts)
            except AttemptError as error:
                if not error.parameter or not (
                    more := endpoint.adaptation(request, error.parameter)
                ):
                    raise
            else:
                endpoint.adapted |= changes
                more = endpoint.adaptation(request, None)
                if not (more and completion.cut_off_while_reasoning):
                    return completion
            changes |= more

    async def _persist(
        self, endpoint: _Endpoint, request: dict[str, Any], until: float, attempts: int
    ) -> Completion:
        earliest = 0.0
        last = AttemptError("the judge asked for a longer pause than there was time for")
        for attempt in range(attempts):
            # Retry-After speaks for the endpoint, so it holds back the other questions too.
            while (pause := max(earliest, self._not_before[endpoint.url]) - time.time()) > 0:
                if pause > min(_LONGEST_PAUSE, until - time.time()):
                    raise last
                await asyncio.sleep(pause)
            try:
                return await self._paid_attempt(endpoint, request)
            except AttemptError as error:
                if not error.retry:
                    raise
                last, now = error, time.time()
            self._not_before[endpoint.url] = max(
                self._not_before[endpoint.url], now + min(last.retry_after, 3600)
            )
            earliest = now + min(_FIRST_PAUSE * 2**attempt, 30) * random.uniform(0.5, 1)
        raise last

    async def _paid_attempt(self, endpoint: _Endpoint, request: dict[str, Any]) -> Completion:
        body, model = as_text(request).encode(), endpoint.prompt.model
        limit = request.get("max_completion_tokens", request.get("max_tokens"))
        tokens = limit if type(limit) is int else MAX_REPLY_TOKENS
        if endpoint.most_tokens and endpoint.most_tokens > tokens:
            tokens = 2 * endpoint.most_tokens
        # No token is shorter than a byte.
        cost = most = self._cost(model, len(body), tokens)
        day = await self._reserve(most)
        try:
            completion = await self._attempt(endpoint, request, body)
            billed = completion.tokens
            endpoint.most_tokens = max(endpoint.most_tokens or 0, billed[1] if billed else 0)
            if (bill := completion.bill) is not None:
                cost = bill
            elif billed:
                cost = self._cost(model, *billed)
            return completion
        except AttemptError as error:
            cost = most if error.billed else 0
            raise
        finally:
            if cost != most:
                with suppress(UnavailableError):
                    await asyncio.to_thread(self._budget.refund, day, most - cost)
            async with self._settled:
                self._unsettled -= 1
                self._settled.notify_all()

    async def _reserve(self, usd: float) -> int:
        """Attempts under way give back most of their charge, so a refusal waits for them."""
        async with self._settled:
            while (
                day := await asyncio.to_thread(self._budget.reserve, usd, not self._unsettled)
            ) is None:
                if not self._unsettled:
                    raise AttemptError(OVER_CAP, retry=False)
                await self._settled.wait()
            self._unsettled += 1
            return day

    async def _attempt(
        self, endpoint: _Endpoint, request: dict[str, Any], body: bytes
    ) -> Completion:
        received = bytearray()
        try:
            async with (
                asyncio.timeout(self._limits.timeout),
                self._http.stream(
                    "POST", endpoint.url, content=body, headers=endpoint.headers
                ) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    received += chunk
                    if len(received) > _MAX_REPLY_BYTES:
                        raise AttemptError("the judge's reply is over 1 MiB", retry=False)
            return completion_of(reply, bytes(received), request)
        except TimeoutError:
            limit = format_duration(self._limits.timeout)
            raise AttemptError(f"the judge did not answer within {limit}") from None
        except httpx.ConnectError:
            raise AttemptError("cannot connect to the judge", billed=False) from None
        except httpx.HTTPError as error:
            raise AttemptError(f"the judge broke off: {type(error).__name__}") from None
        except (msgspec.DecodeError, ValueError, RecursionError):
            raise AttemptError("the judge's reply is not a chat completion", retry=False) from None

    def _price(self, model: str, tokens_in: int, tokens_out: int) -> float:
        return self._prices.cost(
            Event(model=model, input_tokens=tokens_in, output_tokens=tokens_out)
        )

    def _cost(self, model: str, tokens_in: int, tokens_out: int) -> float:
        known = self._price(model, tokens_in, tokens_out)
        assumed = tokens_in * _UNKNOWN_USD_A_TOKEN[0] + tokens_out * _UNKNOWN_USD_A_TOKEN[1]
        return assumed if math.isnan(known) else known
