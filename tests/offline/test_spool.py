from contextlib import closing
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from antimode.offline import spool
from antimode.rubric.scored import Scored


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), min_size=6, max_size=60))
def test_events_come_back_by_arrival_and_ties_as_they_were_given(times):
    records = [
        Scored(str(row), float(start), "v", None, None, [], [0.0], [], float(duration))
        for row, (start, duration) in enumerate(times)
    ]
    with patch.multiple(spool, BATCH=7, _READ_ACROSS=3), closing(spool.RowShelf()) as shelf:
        batches = [*spool.Spool(shelf, (records[:5], records[5:])).in_order()]
        found = [
            (shelf[i], t)
            for batch in batches
            for i, t in zip(batch.source, batch.time, strict=True)
        ]
    in_order = sorted(records, key=lambda record: record.time + record.duration)
    assert found == [(record, record.time) for record in in_order]
