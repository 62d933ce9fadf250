import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from antimode.events.event import Event, ToolCall, attribute_text
from antimode.events.features import feature, features
from antimode.events.rules import Clause, parse_rule, rule_text
from antimode.events.slices import Slicer, Slices

EVENT = Event(
    time=22.5 * 3600,
    input="Где мой Refund сейчас?",
    context=["ab", "cde"],
    tool_calls=[ToolCall("search")],
    attributes={"tenant": "AT&T", "k": "5", "paid": True},
)


def declared(*entries):
    return TypeAdapter(Slices).validate_python(list(entries))


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ('tenant="AT&T" & paid=TRUE', True),
        ("tenant!=acme & k=5.0", True),
        ("k>=5 & k<=5 & k<6", True),
        ("k>5", False),
        ("tenant>5", False),
        ("region!=eu", False),
        ("region is absent & output_chars is absent", True),
        ("input has REFUND & tools has search", True),
        ("tools has delete", False),
        ("script=cyrillic & hour>21 & context_chars=5 & input_chars>20", True),
    ],
)
def test_a_rule_is_a_slice(rule, holds):
    slices = declared(rule)
    assert Slicer(slices).labels([EVENT]) == [[slices[0] if holds else None]]


def test_a_rule_is_named_in_one_spelling():
    assert declared("tenant = acme&k > 5") == ["tenant=acme & k>5"]


def test_a_value_of_a_declared_attribute_is_not_a_second_slice():
    assert declared("language", "language=de", "tenant=acme") == ["language", "tenant=acme"]


def test_a_rule_on_words_does_not_make_the_input_an_attribute():
    assert Slicer(declared("input has refund & tenant=acme")).attributes == {"tenant"}


def test_words_are_left_out_on_request():
    assert "refund" in feature(EVENT, "input")
    assert "input" not in features(EVENT)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("tenant=", "cannot read"),
        ("a=1 &", "cannot read"),
        ("a==1", "cannot read"),
        ("a=1 and b=2", "cannot read"),
        ("a=1 & b has c", "only input and tools"),
        ("k>many", "not a number"),
    ],
)
def test_a_bad_rule_says_why(rule, cause):
    with pytest.raises(ValidationError, match=cause):
        declared(rule)


labels = st.lists(st.sampled_from([*'ab&=<>!"\\ é', " has ", " is "]), min_size=1, max_size=6)
labels = labels.map("".join).map(attribute_text).filter(bool)


@given(st.lists(st.builds(Clause, labels, st.sampled_from(["=", "!="]), labels), min_size=1))
def test_any_rule_reads_back_as_it_was_printed(conditions):
    assert parse_rule(rule_text(conditions)) == tuple(conditions)
