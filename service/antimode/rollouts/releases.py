"""Each name's live variant in the store, and what its applications say that they serve."""

import uuid
from collections.abc import Mapping

import msgspec

from antimode.backends.store import Change, Store, transact
from antimode.errors import InputError
from antimode.guard.release import Release
from antimode.state.tables import FLAG_USES, RELEASES, RELEASES_STAMP

ANY_NAME = "*"
"""A reader of all flags that does not say which it uses."""
_NOTE_EVERY = 30.0
_IN_USE_SECONDS = 30 * 86400
_MOST_NAMES = 2000


class Releases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Release] = {}
        self._lost: dict[str, Release] = {}
        self._stamp: str | None = None
        self._noted: dict[tuple[str, str], float] = {}

    def all(self) -> dict[str, Release]:
        """With those that this replica remembers and the store has lost."""
        if (stamp := RELEASES_STAMP.read(self._store)) != self._stamp:
            stored = RELEASES.read(self._store)
            self._lost = {
                name: release
                for name, release in self._known.items()
                if name not in stored or stored[name].changed < release.changed
            }
            self._known, self._stamp = stored | self._lost, stamp
        return self._known

    def get(self, name: str) -> Release:
        return self.all().get(name, Release())

    def served(self, name: str) -> str:
        """The variant that the name's users get now."""
        if live := self.get(name).live:
            return live.variant
        if len(defaults := self.defaults_of(name) or []) != 1:
            raise InputError(f"baseline: this is needed, since '{name}' has no live variant")
        return defaults[0]

    def held(self, change: Change, name: str) -> Release:
        """As `change` would leave it, which now depends on it."""
        place = RELEASES.name, name
        if written := change.writes.get(place):
            return RELEASES.decode(written)
        change.expect(*place, self._store.get(RELEASES.name, [name])[0])
        return self.get(name)

    def put(self, change: Change, name: str, release: Release) -> None:
        # Later than the last, whatever the replicas' clocks say.
        changed = max(self._store.now(), self.get(name).changed + 0.001)
        RELEASES.put(change, name, msgspec.structs.replace(release, changed=changed))
        self.stamp(change)

    def stamp(self, change: Change) -> None:
        """Every replica then reads the releases and the ended attempts anew."""
        RELEASES_STAMP.table.put(change, RELEASES_STAMP.key, uuid.uuid4().hex)

    def put_back(self) -> None:
        """Those that the store has lost."""

        def attempt(change: Change) -> None:
            self.all()
            for name in self._lost:
                self.put(change, name, self.held(change, name))

        transact(self._store, attempt)

    def is_news(self, defaults: Mapping[str, str]) -> bool:
        now = self._store.now()
        return any(abs(now - self._noted.get(use, 0)) > _NOTE_EVERY for use in defaults.items())

    def note_use(self, defaults: Mapping[str, str]) -> None:
        """By name, the variant that an application serves without a flag. Blank if unknown."""
        now = self._store.now()
        self._noted = dict([*self._noted.items()][-_MOST_NAMES:]) | dict.fromkeys(
            defaults.items(), now
        )

        def note(uses: dict[str, dict[str, float]], _: Change) -> None:
            for name, default in defaults.items():
                others = uses.pop(name, {}).items()
                uses[name] = {v: t for v, t in others if now - t < 3 * _NOTE_EVERY} | {default: now}
            for name in [*uses][:-_MOST_NAMES]:
                del uses[name]

        FLAG_USES.update(self._store, note)

    def defaults_of(self, name: str) -> list[str] | None:
        """Those last heard of. None if no application asks for this flag."""
        uses = FLAG_USES.read(self._store).get(name, {})
        if self._store.now() - max(uses.values(), default=0) > _IN_USE_SECONDS:
            return None
        return sorted(filter(None, uses))
