"""The version of everything that Antimode keeps in a store."""

from antimode.backends.store import Change, Store, transact
from antimode.errors import InputError

FORMAT_VERSION = 1
_PLACE = "service", "format"


def claim_format(store: Store) -> None:
    """Mark a new store with this version, and refuse one that a later release has written."""

    def attempt(change: Change) -> None:
        (found,) = store.get(_PLACE[0], [_PLACE[1]])
        if found is None:
            change.expect(*_PLACE, None)
            change.put(*_PLACE, str(FORMAT_VERSION).encode())
        elif int(found) != FORMAT_VERSION:
            raise InputError(
                f"the stored state has format version {int(found)} and this release reads "
                f"{FORMAT_VERSION}; upgrade Antimode"
            )

    transact(store, attempt)
