import json

from hypothesis import given
from hypothesis import strategies as st

from antimode.events import content
from antimode.events.otlp import messages
from antimode.events.otlp.dialects import parsed

TEXT = st.text(max_size=5)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
NAMES = {"id": st.none() | TEXT, "name": st.none() | TEXT}


def part(kind, required, optional=None):
    return st.fixed_dictionaries({"type": st.just(kind), **required}, optional=optional)


def chats(parts, **more):
    roles = st.sampled_from(["system", "developer", "user", "assistant", "tool"])
    message = st.fixed_dictionaries(
        {"role": roles, "parts": st.lists(parts, max_size=3)},
        optional={"name": TEXT, "finish_reason": st.sampled_from(["stop", "error", None]), **more},
    )
    return st.lists(message, min_size=1, max_size=3)


USUAL = st.one_of(
    part("text", {"content": TEXT}),
    part("tool_call", {"name": TEXT}, {"id": NAMES["id"], "arguments": JSON}),
    part("tool_call_response", {}, NAMES | {"response": JSON, "result": JSON}),
)
ODD = part("reasoning", {"content": TEXT}) | part("text", {"content": JSON}, {"thought": JSON})


def all_that_is_read(chat):
    return (
        content.read_input(chat),
        content.read_output(chat),
        repr(content.whole_output(chat).calls),
        content.has_blank_text(chat),
        content.last_said(chat, "user"),
        content.last_said(chat, "system", "developer"),
    )


@given(chats(USUAL) | chats(USUAL | ODD, content=TEXT), st.booleans())
def test_the_quick_reader_agrees_with_the_tolerant_one(chat, escaped):
    text = json.dumps(chat, ensure_ascii=escaped)
    assert all_that_is_read(messages.read_messages(text)) == all_that_is_read(parsed(text))
    assert messages.read_prompt(text) in (None, content.read_input(parsed(text)))


CALL = st.fixed_dictionaries({"name": TEXT | JSON, "arguments": JSON})
FLATTENED = st.fixed_dictionaries(
    {
        "role": st.sampled_from(["system", "user", "assistant", "tool", "human", "narrator", 7]),
        "content": TEXT | st.lists(st.none() | TEXT, max_size=2) | JSON,
        "tool_calls": st.lists(CALL, max_size=2),
    }
)


@given(st.lists(FLATTENED, min_size=1, max_size=3))
def test_the_quick_reader_of_flattened_messages_agrees_too(chat):
    quick = messages.read_flattened(chat)
    if content.is_chat(chat):
        assert all_that_is_read(quick) == all_that_is_read(chat)
    else:
        assert quick is chat


def test_a_usual_chat_does_not_need_the_tolerant_reader(monkeypatch):
    monkeypatch.delattr(messages, "parsed")
    parts = [{"type": "text", "content": "Hi"}, {"type": "tool_call", "name": "search"}]
    chat = messages.read_messages(json.dumps([{"role": "assistant", "parts": parts}]))
    assert content.read_output(chat) == "Hi"
    assert messages.read_prompt(json.dumps([{"role": "user", "parts": parts[:1]}] * 2))
    assert [call.name for call in content.whole_output(chat).calls] == ["search"]
