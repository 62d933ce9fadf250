import pytest

from antimode.web.page.payloads import compare


def marked(pieces):
    return pieces and "".join(f"«{text}»" if changed else text for text, changed in pieces)


@pytest.mark.parametrize(
    ("baseline", "canary", "differences"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, []),
        ({"p": "Be brief."}, {"p": "Be kind."}, [("p", "Be «brief».", "Be «kind».")]),
        ({"p": "a\nb"}, {"p": "a\nb\nc"}, [("p", "a\nb", "a\nb«\nc»")]),
        ({"n": 1}, {"n": "1"}, [("n", "«1»", '«"1"»')]),
        ({"n": 1}, {"n": True}, [("n", "«1»", "«true»")]),
        ({"n": None}, {}, [("n", "«null»", None)]),
        ({}, {"p": "", "t": []}, [("p", None, '«""»'), ("t", None, "«[]»")]),
        ({"m": [{"x": 1}]}, {"m": [{"x": 2}]}, [("m[0].x", "«1»", "«2»")]),
        ({"a.b": 1}, {"a": {"b": 1}}, [("a.b", "«1»", None), ("a.b", None, "«1»")]),
    ],
)
def test_each_difference_is_marked(baseline, canary, differences):
    found = compare(baseline, canary).differences
    assert [(place, marked(old), marked(new)) for place, old, new in found] == differences


def test_a_large_payload_is_compared_by_the_line_and_cut_short():
    lines = [f"Rule number {number} holds.\n" for number in range(1000)]
    after = "".join([*lines[:500], "Another rule.\n", *lines[501:]])
    many = {f"key{number}": number for number in range(80)}
    found = compare({"p": "".join(lines), "model": "m"}, {"p": after, "model": "m"} | many)
    assert [text for text, changed in found.differences[0].canary if changed] == ["Another rule.\n"]
    assert (len(found.differences), found.omitted, found.same) == (50, 31, ["model"])
