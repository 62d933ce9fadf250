"""The threads that empty the outbox: one for each hook, so that none waits for another."""

import asyncio
import logging
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from antimode.backends.store import Store
from antimode.errors import InputError, UnavailableError
from antimode.hooks.config import Hooks
from antimode.hooks.message import Message
from antimode.hooks.outbox import Outbox
from antimode.hooks.queue import LEASE_SECONDS, Claim, HookQueue
from antimode.hooks.receiver import DeliveryError, Receiver
from antimode.loop import Loop, stop_all
from antimode.schema import moment

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_PRUNE_SECONDS = 30.0
_GRACE_SECONDS = 5.0


class Dispatcher:
    def __init__(self, store: Store, hooks: Hooks) -> None:
        for hook in hooks:
            hook.check()
        self._now = store.now
        self._stopped_at: float | None = None
        outbox = Outbox(store, hooks)
        self._pruner = Loop("outbox", lambda: outbox.prune(store.now()), _PRUNE_SECONDS)
        self._senders = [
            Loop(
                f"hook {hook.identity}",
                partial(self._deliver_next, hook, HookQueue(store, hook)),
                _POLL_SECONDS,
            )
            for hook in hooks
        ]

    @property
    def loops(self) -> list[Loop]:
        return [*self._senders, self._pruner]

    def start(self) -> None:
        for loop in self.loops:
            loop.start()

    def wake(self) -> None:
        """Look at the outbox now."""
        for loop in self._senders:
            loop.wake()

    def retire(self) -> None:
        """Start no more attempts. Those under way go on, or a command would be run twice."""
        for loop in self.loops:
            loop.ask_to_stop()

    def stop(self) -> None:
        """A command may finish, and other attempts get a few seconds. The rest stay unsent."""
        self._stopped_at = time.monotonic()
        stop_all(self.loops)

    def _deliver_next(self, hook: Receiver, queue: HookQueue) -> bool:
        claim = queue.claim()
        if claim is None:
            return False
        error = asyncio.run(self._attempt_while_renewing(hook, queue, claim))
        if error:
            logger.warning("hook %s, %s: %s", hook.identity, claim.message.event, error.reason)
        queue.settle(claim, error)
        return True

    async def _attempt_while_renewing(
        self, hook: Receiver, queue: HookQueue, claim: Claim
    ) -> DeliveryError | None:
        attempt = asyncio.create_task(_attempt(hook, claim.message, claim.deadline - self._now()))
        while not (await asyncio.wait([attempt], timeout=LEASE_SECONDS / 3))[0]:
            is_overdue = self._stopped_at and time.monotonic() - self._stopped_at > _GRACE_SECONDS
            if is_overdue and hook.drops_repeats:
                attempt.cancel()
                await asyncio.wait([attempt])
                return DeliveryError("interrupted by a shutdown")
            with suppress(UnavailableError):
                await asyncio.to_thread(queue.renew, claim)
        return attempt.result()


async def _attempt(hook: Receiver, message: Message, seconds: float) -> DeliveryError | None:
    # A process that was frozen since its claim may by now hold a stale message.
    if seconds <= 0:
        return DeliveryError("the attempt's time was up before it began")
    try:
        await hook.send(message, seconds)
    except DeliveryError as error:
        return error
    except Exception as error:  # Its text could quote a URL.
        return DeliveryError(f"unexpected {type(error).__name__}")
    return None


def send_test(hooks: Hooks) -> list[tuple[str, str | None]]:
    """Each hook's name and what went wrong. A hook with `test` off is checked, but sent nothing."""
    test_id = f"test-{uuid.uuid4().hex}"
    message = Message(
        id=test_id,
        event="test",
        subject=test_id,
        time=moment(time.time()),
        title="A test from Antimode",
        text="This hook works. Nothing has happened, and there is nothing to do.",
    )

    def test(hook: Receiver) -> tuple[str, str | None]:
        try:
            hook.check()
        except InputError as problem:
            return hook.identity, str(problem).removeprefix(f"hook {hook.identity}: ")
        if not hook.test:
            return f"{hook.identity} (settings only; 'test: true' sends to it)", None
        error = asyncio.run(_attempt(hook, message, hook.timeout))
        return hook.identity, error.reason if error else None

    with ThreadPoolExecutor() as pool:
        return list(pool.map(test, hooks))
