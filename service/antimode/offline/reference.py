"""An offline run as a reference for live traffic."""

from itertools import islice

import numpy as np

from antimode.config import Config
from antimode.errors import InputError
from antimode.monitor.counts import Labelled, count, distributions
from antimode.monitor.drift.reference import OfflineRun
from antimode.monitor.labels import Labels
from antimode.offline.files import Events, ScoredSource
from antimode.rubric.batch import columns_of, first_sightings
from antimode.schema import suggest


def offline_run(
    events: Events, config: Config, name: str, variant: str, of: str | None
) -> OfflineRun:
    """The counts of the variant `of`: by default the only one there, or else `variant`."""
    batch = columns_of(list(ScoredSource(events, config).scored()))
    names = batch.variant_names
    of = of or (names[0] if len(names) == 1 else variant)
    if of not in names:
        raise InputError(
            f"no event has the variant '{of}'; with --of, {suggest(of, islice(names, 20))}"
        )
    batch, labels = batch.take(batch.of_variant(of) & first_sightings(batch.identity)), Labels()
    dimensions, cap = config.slicer.dimensions, config.limits.slice_values
    labelled = Labelled.of(batch, labels, config.metrics, dimensions, cap, 0)
    _, counts = next(count(labelled, np.zeros(len(batch), np.int64)))
    return OfflineRun.of(name, distributions(counts, labels, config.metrics))
