"""Discovery on a finite set of events."""

import random
from collections.abc import Collection

from antimode.config import Config
from antimode.errors import InputError
from antimode.events.features import features, words_of
from antimode.isolation.function import UserFunction
from antimode.monitor.discovery.discover import check_ignored, chosen_metric, discover_in
from antimode.monitor.discovery.findings import Discovery
from antimode.monitor.discovery.sample import Quoted, Sampled
from antimode.offline.files import Events, ScoredSource
from antimode.schema import suggest
from antimode.topics.ngrams import excerpt

MAX_EVENTS = 200_000
_TEXTS_AT_ONCE = 500


def discover(
    events: Events,
    config: Config,
    metric: str | None = None,
    *,
    variant: str | None = None,
    ignore: Collection[str] = (),
) -> Discovery:
    """The slices behind the low mode of `metric`, which may be left out for a lone criterion.

    Of more than 200,000 events, a random sample of that many is searched. `ignore` names
    features to leave out.
    """
    metric = chosen_metric(metric, config.metrics)
    source, rng = ScoredSource(events, config), random.Random(0)
    sample: list[Sampled] = []
    variants: dict[str, set[str]] = {}
    unread: list[tuple[Quoted, str]] = []
    path = config.examples and config.examples.redact
    redact = UserFunction(path, config.base_dir) if path else None
    seen = 0
    chunks = source.with_records()
    for event, record in (both for chunk in chunks for both in zip(*chunk, strict=True)):
        ids = variants.setdefault(event.variant, set())
        if (variant is not None and event.variant != str(variant)) or event.id in ids:
            continue
        if event.id is not None and len(ids) < config.limits.ids:
            ids.add(event.id)
        seen += 1
        place = len(sample) if seen <= MAX_EVENTS else rng.randrange(seen)
        if place < MAX_EVENTS:
            kept = Quoted.of(record, features(event))
            sample[place : place + 1] = [kept]
            if event.input is not None:
                unread.append((kept, event.input))
        if len(unread) >= _TEXTS_AT_ONCE:
            _add_texts(unread, redact)
    _add_texts(unread, redact)
    if not sample:
        raise InputError(f"no event has the variant '{variant}'; {suggest(str(variant), variants)}")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    check_ignored(ignore, sample)
    return discover_in(sample, config.metrics, metric, config.slices, None, ignore, config.encoder)


def _add_texts(unread: list[tuple[Quoted, str]], redact: UserFunction | None) -> None:
    """Redacted on files too, since a topic's name can become a label."""
    texts = [text for _, text in unread]
    for (event, _), text in zip(unread, redact.map(texts) if redact else texts, strict=True):
        if isinstance(text, str):
            event.text = excerpt(text)
            event.features.setdefault("input", words_of(text))
    unread.clear()
