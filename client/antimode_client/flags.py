"""A copy of the service's flags, which outlasts an outage, and the choice that follows from it."""

import json
import math
import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from antimode_client.connection import Connection, warn
from antimode_client.flag import Flag
from antimode_client.saved import SavedCopy, flags_in

_TIMEOUT = 2.0
_FRESH_SECONDS = 2.0
_MOST_NAMES, _MOST_REVERTED = 50, 1000


class Choice(NamedTuple):
    variant: str
    flag: Flag | None
    audiences: list[str]
    """Those of the flag's that the request is in."""
    is_fallback: bool = False
    """The flag did not decide: it is too old, or this build lacks one of its arms."""

    def config_of(self, variant: str) -> dict[str, Any]:
        """A copy, since the function may change what it is given."""
        payload = self.flag and self.flag.config.get(variant)
        return json.loads(json.dumps(payload)) if payload else {}


class Flags:
    def __init__(self, stale_after: float, saved: SavedCopy) -> None:
        self._stale_after, self._saved = stale_after, saved
        self._known: dict[str, Flag] = {}
        self._reverted: list[str] = []
        self._heard, self._version = -math.inf, ""
        self._defaults: dict[str, str] = {}
        self._told: dict[str, str] = {}
        self._answered: set[tuple[str, str]] = set()
        self._unknown: set[tuple[str, str]] = set()

    def recall(self) -> None:
        """Takes the saved copy, unless this process has newer flags from its parent."""
        if (copy := self._saved.read()) and copy.time > self._heard:
            self._known, self._reverted, self._heard = copy
            self._version = ""

    @property
    def _age(self) -> float:
        """By the wall clock, which goes on while a process is frozen."""
        return abs(time.time() - self._heard)

    @property
    def is_fresh(self) -> bool:
        return self._age <= min(_FRESH_SECONDS, self._stale_after)

    @property
    def has_news(self) -> bool:
        """The service is there, and has yet to hear of a name or a `default` that is in use."""
        return self.is_fresh and self._defaults != self._told

    def choose(
        self,
        name: str,
        unit: str,
        attributes: Mapping[str, object],
        default: str,
        variants: Collection[str] | None,
    ) -> Choice:
        if name in self._defaults or len(self._defaults) < _MOST_NAMES:
            self._defaults[name] = default
        if (flag := self._known.get(name)) is None:
            return Choice(default, None, [], not self.is_fresh)

        def has(variant: str) -> bool:
            is_listed = variants is None or variant in variants
            return variant == default or (is_listed and (name, variant) not in self._unknown)

        audiences = flag.audiences_with(attributes)
        drawn = flag.arm_of(unit, audiences)
        if flag.running:
            # Whichever arm was drawn: to count only the baseline's draws would skew the split.
            is_guarded = self._age <= self._stale_after and not flag.unguarded
            decides = is_guarded and has(flag.baseline) and has(flag.canary)
        else:
            decides = has(drawn)
        fallback = flag.baseline if flag.running and has(flag.baseline) else default
        return Choice(drawn if decides else fallback, flag, audiences, not decides)

    def note_outcome(self, name: str, variant: str, error: BaseException | None) -> None:
        """A baseline or live variant that is looked up and never found is not in this build."""
        flag, key = self._known.get(name), (name, variant)
        is_on_trial = flag and flag.running and variant == flag.canary
        if error is None:
            self._answered.add(key)
        is_unknown = isinstance(error, KeyError) and error.args == (variant,)
        if is_unknown and not is_on_trial and key not in self._answered:
            self._unknown.add(key)
            warn("%s has no variant %s here, so `default` answers in its place", name, variant)

    def refresh(self, connection: Connection) -> bool:
        """Whether the service answered."""
        defaults = self._defaults.copy()
        query = urlencode({"defaults": json.dumps(defaults), "unless": self._version})
        try:
            reply = connection.call(f"/v1/flags?{query}", _TIMEOUT)
            if reply.status_code != 304:
                self._take(reply.raise_for_status().json())
            self._heard, self._told = time.time(), defaults
            self._saved.touch()
        except Exception as error:
            warn("Antimode's flags cannot be read, so the last known ones are served: %r", error)
            return False
        return True

    def _take(self, listing: dict[str, Any]) -> None:
        flags, saved = flags_in(listing), self._saved.read()
        # Another process may have seen a revert that the service has since lost.
        seen = [*(saved.reverted if saved else ()), *self._reverted]
        seen += [attempt for flag in flags.values() for attempt in flag.reverted]
        reverted = [*dict.fromkeys(seen)][-_MOST_REVERTED:]
        for name, flag in flags.items():
            if flag.revert_key in reverted and (flag.running or flag.weight):
                flags[name] = Flag(
                    flag.id, flag.baseline, flag.canary, config=flag.config, running=False
                )
        self._known, self._reverted, self._version = flags, reverted, listing.get("version", "")
        self._saved.write(flags, reverted)
