import math

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.events.otlp.config import OtlpConfig
from antimode.events.otlp.evaluations import RequestIds
from antimode.events.otlp.piece import Piece
from antimode.state.tables import TraceState
from antimode.traces import waiting as module
from antimode.traces.store import Sent, SentRequests
from antimode.traces.waiting import Assembly, Origin
from tests.events.otlp.spans import chat


def add(assembly, trace, arrived, parent=""):
    piece = Piece(trace, f"s{arrived}", 0, chat(), parent=parent, is_entry=not parent)
    assembly.add([piece], Origin("inbox", arrived, arrived, 1))


def due(assembly, now):
    return [trace.pieces[0].trace for trace in assembly.due(now, 100)]


def test_a_whole_trace_settles_and_one_without_its_parent_waits_longer():
    assembly = Assembly(OtlpConfig())
    add(assembly, "orphan", 1, parent="missing")
    add(assembly, "whole", 2)
    assert (due(assembly, 11), due(assembly, 12), due(assembly, 300)) == ([], ["whole"], [])
    assert (assembly.held_since(), assembly.oldest_needed("inbox").offset) == (1, 1)
    assert [origin.offset for origin in assembly.used] == [2]
    assert (due(assembly, 301), assembly.held_since()) == (["orphan"], math.inf)


def test_a_trace_that_never_ends_is_given_up():
    assembly = Assembly(OtlpConfig())
    for now in range(0, 5000, 5):
        add(assembly, "job", now, parent="missing")
        if due(assembly, now):
            break
    assert 3600 <= now <= 3905


def test_past_the_bound_on_memory_the_oldest_go_early(monkeypatch):
    monkeypatch.setattr(module, "MAX_HELD_BYTES", 2500)
    assembly = Assembly(OtlpConfig())
    for number in range(4):
        add(assembly, str(number), number, parent="missing")
    assert due(assembly, 4) == ["0", "1"]


def test_the_memory_of_requests_is_bounded():
    limits = {"late_events": 1000}
    config = Config.parse({"rubric": {"a": {"type": "provided"}}, "limits": limits})
    store, state = MemoryStore(lambda: 0.0), TraceState()
    memory, sent = SentRequests(store, config), [Sent("id", "v1", RequestIds("t", [], []))]
    for start in range(0, 5000, 100):
        memory.keep(change := Change(), state, {str(start + n): sent for n in range(100)}, 1.0)
        store.commit(change)
    assert all(memory.get(state, map(str, range(4500, 5000))).values())
    assert sum(len(store.keys(f"otlp/sent/{n}")) for n in range(20)) <= 1200
