import random
import re
from contextlib import closing

import pytest

from antimode.backends.log import Cursor
from antimode.backends.sqlite.inbox import SqliteInbox


@pytest.mark.parametrize("seed", range(3))
def test_records_that_are_erased_in_any_order_leave_the_files(tmp_path, seed):
    def on_disk(pattern):
        held = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return {int(number) for number in {*re.findall(pattern, held)}}

    def record(n):
        """The first page's worth is marked apart from the rest, which has pages of its own."""
        tail = b"[%05d]" % n * draw.choice([100, 5000])
        return b"<%05d>" % n * 2400 + tail if n % 2 else b"<%05d>" % n * draw.choice([1, 300])

    draw, waiting = random.Random(seed), set()
    with closing(SqliteInbox(tmp_path / "inbox", 1 << 30)) as inbox:
        for first in range(1, 300, 25):
            inbox.put([*map(record, new := range(first, first + 25))])
            waiting |= {*new}
            done = draw.sample(sorted(waiting), len(waiting) // 2)
            waiting -= {*done}
            source = inbox.read({}, (), 0)[0].source
            inbox.erase(done, {source: Cursor(min(waiting))})
            assert on_disk(rb"\[(\d{5})]") == {n for n in waiting if n % 2}
        inbox.erase([], {source: Cursor(new.stop)})
        assert on_disk(rb"<(\d{5})>") == set()
