"""The rubrics that a store has lately been used with, so that what waits under one is not lost."""

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.rubric.score import Scale
from antimode.state.tables import RUBRICS

_REMEMBERED = 8


def criteria_of(config: Config) -> list[str]:
    """A criterion is the same only while its definition is."""
    return [*map(_named, config.plan.scales)]


def note_rubric(store: Store, config: Config) -> None:
    def note(known: dict[str, list[str]], _: Change) -> None:
        known.pop(config.plan.fingerprint, None)
        known[config.plan.fingerprint] = criteria_of(config)
        for old in [*known][:-_REMEMBERED]:
            del known[old]

    RUBRICS.update(store, note)


def rubrics_with(store: Store, scale: Scale) -> set[str]:
    """The fingerprints of the rubrics that have this criterion, defined alike."""
    return {key for key, named in RUBRICS.read(store).items() if _named(scale) in named}


def _named(scale: Scale) -> str:
    return f"{scale.name}/{scale.fingerprint}"


def other_rubrics(store: Store, config: Config) -> dict[str, list[str]]:
    """The criteria of each other rubric that the store has seen, by its fingerprint."""
    return {
        key: named for key, named in RUBRICS.read(store).items() if key != config.plan.fingerprint
    }
