from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from antimode.backends.kafka.partitioner import shards_of


def by_kafka_python(keys, shards):
    return [(murmur2(key.encode()) & 0x7FFFFFFF) % shards for key in keys]


@given(st.lists(st.text(min_size=1, max_size=256)), st.integers(1, 1000))
def test_keys_go_where_a_producer_puts_them(keys, shards):
    assert shards_of(keys, shards, 0) == by_kafka_python(keys, shards)


def test_many_keys_and_keys_that_end_like_padding():
    keys = [f"unit-{number}" + "\0" * (number % 6) for number in range(9000)]
    assert shards_of(keys, 2**31 - 1, 0) == by_kafka_python(keys, 2**31 - 1)


def test_no_key_goes_where_the_caller_says():
    assert shards_of([None, "a", ""], 3, 7) == [7, *by_kafka_python(["a"], 3), 7]
