"""Makes the fixtures in this folder. It needs the source of commit 6e73bc4, and redis-server.

git worktree add /tmp/format-1 6e73bc4
PYTHONPATH=/tmp/format-1/service python -m tests.state.format_1.capture
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

from antimode.config import Config
from tests.servers.receiver import HookReceiver
from tests.state import capturing
from tests.state.scenario import CAPTURED, HOUR, PREFIX, READS, settings


class Format1(capturing.Release):
    def work(self, without):
        for loop in (*self.service._loops, *self.service._dispatcher._senders):
            if loop.name not in without:
                loop._work()


def capture(redis_url):
    from antimode.backends.redis_store import RedisStore
    from antimode.pipeline.service import Service, SqliteInbox, SqliteLog, SqliteStore

    from antimode.hooks.queue import HookQueue

    with (
        tempfile.TemporaryDirectory() as temporary,
        HookReceiver() as receiver,
        mock.patch.object(time, "time", return_value=CAPTURED - 8 * HOUR) as clock,
        mock.patch.object(HookQueue.__init__, "__defaults__", (clock,)),
    ):
        folder = Path(temporary)
        store = RedisStore(redis_url, PREFIX) if redis_url else SqliteStore(folder / "state.sqlite")
        capturing.note_lifetimes(store, ends := {}, clock)
        log = SqliteLog(folder / "log.sqlite", 1 << 26)
        inbox = SqliteInbox(folder / "spans.sqlite", 1 << 26)
        config = Config.parse(settings(receiver.url, receiver.url))
        release = Format1(Service(config, log, store, None, inbox), clock)
        capturing.raise_two_alerts(release)
        capturing.end_two_attempts(release, receiver)
        capturing.leave_a_rollout_running(release)
        capturing.leave_work_under_way(release)
        answers = {path: release.get(path) for path in READS}
        release.service.__exit__()
        capturing.pack(folder, answers, redis_url, ends, beside=__file__)


if __name__ == "__main__":
    capturing.on_both_backends(capture)
