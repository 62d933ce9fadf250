import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from antimode.errors import InputError
from antimode.events.decode import (
    MAX_DEPTH,
    MAX_EVENT_BYTES,
    decode_objects,
    decode_record,
    split_body,
    split_document,
)


def nested(depth):
    return b"[" * depth + b"1" + b"]" * depth


def outcomes(body):
    for data in split_body(body):
        try:
            yield decode_record(data)
        except InputError:
            yield "bad"


def test_python_and_javascript_quirks_are_read():
    assert math.isnan(decode_record(b'{"a": NaN}')["a"])
    assert decode_record(rb'"\ud83d\ude00 \\ud83d \ud83d"') == "\U0001f600 \\ud83d \ufffd"


@pytest.mark.parametrize("rest", ["", "x", "\n", "\xe9", "\ud83d"])
@pytest.mark.parametrize("half", ["\ud83d", "\ude00"])
def test_half_an_emoji_does_not_lose_the_event(half, rest):
    text = decode_record(json.dumps(half + rest).encode())
    assert text == "\ufffd" + rest.replace("\ud83d", "\ufffd")


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_line_ends(end):
    assert list(outcomes(b'{"a": 1}' + end * 2 + b'{"a": 2}')) == [{"a": 1}, {"a": 2}]


def test_the_stated_depth_is_the_real_one():
    assert decode_record(nested(MAX_DEPTH))
    with pytest.raises(InputError, match="nested deeper"):
        decode_record(nested(MAX_DEPTH + 1))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'"' + b"x" * MAX_EVENT_BYTES + b'"', "larger than 1 MiB"),
        (b'{"output": secret}', "not valid JSON.*column 12"),
        (b'{"output": "secret\xff"}', "not UTF-8"),
    ],
    ids=["size", "syntax", "encoding"],
)
def test_refusals_do_not_quote_the_text(data, cause):
    with pytest.raises(InputError, match=cause) as raised:
        decode_record(data)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "bad", [b'{"a": ', b"{", b"oops", b"[INFO] up", b'{"a": "b', nested(50_000)], ids=range(6)
)
@pytest.mark.parametrize("place", range(3))
def test_a_bad_line_costs_only_itself(bad, place):
    lines, expected = [b'{"a": 1}', b'{"a": 2}'], [{"a": 1}, {"a": 2}]
    lines.insert(place, bad)
    expected.insert(place, "bad")
    assert list(outcomes(b"\r\n".join(lines))) == expected


def test_a_bad_item_costs_only_itself():
    body = b'[{"a": Infinity}, {"a": oops}, 3, "]", ' + nested(300) + b', {"a": 1}]'
    assert list(outcomes(body)) == [{"a": math.inf}, "bad", 3, "]", "bad", {"a": 1}]


def test_an_object_inside_an_event_is_not_an_event():
    body = b'\xef\xbb\xbf{"tool_calls": [\n{"name": "a"}\n]}'
    assert list(outcomes(body)) == [{"tool_calls": [{"name": "a"}]}]


@pytest.mark.parametrize(
    "body", [b" ", b"hello", b'{"a": 1', b'[\n{"a": 1},\n{"a": 2}\n', b"[" * 10**6], ids=range(5)
)
def test_an_unreadable_body_is_refused_before_any_record(body):
    with pytest.raises(InputError, match="the body is"):
        split_body(body)


tricky = st.text('ab"\\[]{},\n é', max_size=6)
values = st.recursive(
    tricky | st.integers() | st.just(math.inf),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(tricky, inner, max_size=2),
    max_leaves=4,
)
batches = st.lists(st.dictionaries(tricky, values, max_size=3), min_size=1, max_size=4)


@given(batches, st.sampled_from([None, 0, 2]), st.integers(1, 9))
def test_every_layout_gives_the_same_records(records, indent, size):
    series = "\n".join(json.dumps(record, indent=indent) for record in records)
    for body in (series.encode(), json.dumps(records, indent=indent).encode()):
        assert list(outcomes(body)) == records
        chunks = [body[start : start + size] for start in range(0, len(body), size)]
        assert list(split_document(chunks)) == list(split_document([body]))


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_decoder_agrees_with_the_tolerant_one_or_declines(seed):
    draw, taken = random.Random(seed), 0
    values = [b"1", b"-0", b"1.0", b"-0.0", b"1e2", b"0.1e-320", b"1e999", b"9" * 19, b"9" * 30]
    values += [b"NaN", b"null", b"true", b'"\\ud83d\\ude00"', b'"\\ud83d"', b'"\xff"', b'"\\u0000"']
    values += [b'{"a": 1, "a": [2]}', b"[" * 201 + b"]" * 201, '"é"'.encode(), b"9" * 5000]
    for _ in range(2000):
        number = repr(draw.uniform(-1, 1) * 10 ** draw.randint(-30, 30)).encode()
        line = bytearray(b'{"a": %b, "b": [%b]}' % (draw.choice(values), number))
        if draw.random() < 0.5:
            line[draw.randrange(len(line))] = draw.choice(b'{}[]",:\\ \t\x0c0e.-\x00\xc3')
        if quick := decode_objects([bytes(line)]):
            taken += 1
            assert repr(quick) == repr([decode_record(bytes(line))])
    assert taken > 500
