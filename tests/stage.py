"""The real service on a clock of the test's own, with a log of any number of shards."""

import json
import random

from antimode.backends.log import Cursor, Fetch, Record
from antimode.backends.memory import MemoryStore
from antimode.guard.spec import RolloutSpec
from antimode.runtime.service import Service

START = 1.7e9 - 1.7e9 % 3600


class UnkeyedLog:
    """Puts each record in any shard, so that most must be relayed to their own."""

    trouble, takes_records, topics = None, True, ()

    def __init__(self, shards, clock):
        self.shards, self._clock, self._draw = shards, clock, random.Random(shards)
        kinds = (False, True)[: 1 + (shards > 1)]
        self._sources = {(shard, relayed): [] for shard in range(shards) for relayed in kinds}

    def _add(self, shard, relayed, value):
        records = self._sources[shard, relayed]
        records.append(Record(len(records), self._clock(), value))

    def append(self, entries):
        for _, value in entries:
            self._add(self._draw.randrange(self.shards), False, value)

    def relay(self, parcels):
        for shard, value in parcels:
            self._add(shard, True, value)

    def poll(self, committed, timeout):
        fetches = []
        for (shard, relayed), records in self._sources.items():
            start = committed(shard).get(source := f"{shard}/{relayed}", Cursor(0))
            end = Cursor(len(records), self._clock())
            new = records[start.offset :]
            fetches.append(Fetch(shard, source, new, start, end, relayed=relayed))
        return fetches

    def acknowledge(self, shard, offsets, sequence):
        pass

    def acknowledged(self, shard):
        return 0

    def backlog(self, offsets):
        return 0

    def close(self):
        pass


class Stage:
    def __init__(self, config, shards=1):
        self.now = START
        store = MemoryStore(lambda: self.now)
        self.service = Service(config, UnkeyedLog(shards, store.now), store)

    def restart(self, config):
        self.service = Service(config, self.service.log, self.service.store)

    def start(self, **spec):
        started = self.service.starts.start(
            RolloutSpec(name="r", baseline="old", canary="new", **spec)
        )
        self.service.run_once()
        return started

    def send(self, events):
        return self.service.ingest.accept(json.dumps(event).encode() for event in events)

    def wait(self, seconds):
        """Let that time pass, and do what is then due."""
        self.now += seconds
        self.service.run_once()

    @property
    def rollout(self):
        return self.service.rollouts.get("r")
