"""Deleting what has been scored from Antimode's own topics, since it holds prompts and answers."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Mapping

from kafka import TopicPartition

from antimode.backends.kafka.cluster import Cluster, partition_of


class Eraser:
    """Keeps a margin, from which a store that fails over and loses its last writes catches up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._margin = cluster, cluster.settings.keep_scored
        self.pause = min(self._margin / 2, 10.0)
        self._commits: dict[TopicPartition, deque[tuple[float, int]]] = defaultdict(deque)
        self._due: dict[TopicPartition, int] = {}
        self._erased: dict[TopicPartition, int] = {}
        self._lock = threading.Lock()

    def note(self, offsets: Mapping[str, int]) -> None:
        """The store has just committed these. So nothing falls due while it is away."""
        now, cluster = time.monotonic(), self._cluster
        with self._lock:
            for source, offset in offsets.items():
                if (at := partition_of(source)).topic not in cluster.own_topics:
                    continue
                commits = self._commits[at]
                if commits and offset < commits[-1][1]:
                    # The store or the topic went back, and earlier offsets mean other records.
                    commits.clear()
                    self._due.pop(at, None)
                if not commits or offset > commits[-1][1]:
                    commits.append((now, offset))
                while len(commits) > 1 and commits[1][0] <= now - self._margin:
                    commits.popleft()
                if commits[0][0] <= now - self._margin:
                    self._due[at] = commits[0][1]

    def run_once(self) -> None:
        with self._lock:
            due, self._due = self._due, {}
        if due := {at: offset for at, offset in due.items() if offset != self._erased.get(at, 0)}:
            self._cluster.delete_before(due)
            self._erased |= due
