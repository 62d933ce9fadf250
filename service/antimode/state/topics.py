"""The weights of each alert's topics, so that they can be saved after the incident is over."""

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.config import Config
from antimode.errors import NotFoundError
from antimode.monitor.alert import Alert
from antimode.monitor.discovery.findings import WithTopics

_TOPICS = Table("examples/topics", WithTopics)
"""One for each alert. They are made from examples, and last as long."""


def write_topics(change: Change, config: Config, alert: Alert) -> None:
    """A discovery has its weights only until it is first stored."""
    if config.examples and alert.discovery and (found := WithTopics.of(alert.discovery)).topics:
        _TOPICS.part(alert.id).put(change, "latest", found)
        change.expire(_TOPICS.part(alert.id).name, config.examples.keep)


def delete_topics(change: Change, alert: Alert) -> None:
    change.delete(_TOPICS.part(alert.id).name, "latest")


def read_topics(store: Store, alert: Alert) -> WithTopics:
    if not (found := _TOPICS.part(alert.id).read(store)):
        raise NotFoundError(f"alert {alert.id} has no topic, or it has expired")
    return found["latest"]
