import time
import uuid

from pydantic import TypeAdapter

from antimode.backends.store import transact
from antimode.hooks.config import Hooks
from antimode.hooks.dispatcher import Dispatcher
from antimode.hooks.message import Message
from antimode.hooks.outbox import Outbox
from antimode.schema import moment
from tests.servers.server import wait_until

EVERYTHING = ["stop", "revert", "promote", "resume", "step", "alert", "resolved"]


def parse(*hooks):
    return TypeAdapter(Hooks).validate_python(list(hooks))


def webhook(url="http://127.0.0.1/never-called", **settings):
    return {"type": "webhook", "url": url, "events": EVERYTHING, **settings}


def message(event, subject="rollout/v2/1", **fields):
    defaults = {
        "id": uuid.uuid4().hex,
        "time": moment(time.time()),
        "title": "Rollout v2",
        "text": "Worse in language=de.",
        "labels": {"rollout": "v2"},
        "data": {"verdict": event, "reason": "Worse in language=de.", "name": "v2"},
    }
    return Message(event=event, subject=subject, **defaults | fields)


class Replica:
    def __init__(self, store, *hooks):
        self.store, self.hooks = store, parse(*hooks)
        self.outbox = Outbox(store, self.hooks)
        self.dispatcher = Dispatcher(store, self.hooks)

    def announce(self, *arguments, **fields):
        sent = message(*arguments, **fields)
        transact(self.store, lambda change: self.outbox.enqueue(change, sent))
        self.dispatcher.wake()
        return sent

    def states(self):
        """Oldest first."""
        return [(delivery.event, delivery.state) for delivery in self.outbox.deliveries()][::-1]

    def wait_for(self, **wanted):
        def matching():
            deliveries = self.outbox.deliveries()
            return [each for each in deliveries if wanted.items() <= dict(each).items()]

        return wait_until(matching)[0]
