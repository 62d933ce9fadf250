from contextlib import closing
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from antimode.offline import spool
from antimode.rubric.scored import Scored


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3)), max_size=60))
def test_events_come_back_by_arrival_and_ties_as_they_were_given(times):
    records = [
        Scored(str(row), float(start), "v", None, None, [], [], [], float(duration))
        for row, (start, duration) in enumerate(times)
    ]
    with patch.multiple(spool, _RUN=7, _BLOCK=3), closing(spool.Spool(records)) as spooled:
        found = [record for batch in spooled.in_order() for record in batch]
    assert found == sorted(records, key=lambda record: record.time + record.duration)
