import pytest
from pydantic import TypeAdapter, ValidationError

from antimode.events.event import Event, attribute_text
from antimode.events.slices import Slicer, Slices


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("true", [True, "true", "True", "TRUE"]),
        ("1", [1, 1.0, "1", "1.0", " 1 "]),
        ("0.7", [0.7, "0.7", "7.00E-01"]),
        ("caf\xe9", ["caf\xe9", "cafe\u0301"]),
        ("007", ["007"]),
        ("3.10", ["3.10"]),
        ("a\\nb", ["a\nb"]),
    ],
)
def test_a_value_has_one_spelling(text, spellings):
    assert {attribute_text(value) for value in spellings} == {text}


def test_labels():
    slicer = Slicer(["language", "topic", "paid"])
    event = Event(attributes={"language": "de", "paid": False})
    assert slicer.labels([event]) == [["language=de"], [None], ["paid=false"]]


def test_long_values_are_shortened_and_stay_distinct():
    slicer = Slicer(["url"])
    labels = {slicer.labels([Event(attributes={"url": "x" * 100 + end})])[0][0] for end in "ab"}
    assert [len(label) for label in labels] == [len("url=") + 64] * 2


@pytest.mark.parametrize(("names", "cause"), [(["a", "a"], "twice"), (["a>b"], "not a number")])
def test_bad_slices(names, cause):
    with pytest.raises(ValidationError, match=cause):
        TypeAdapter(Slices).validate_python(names)
