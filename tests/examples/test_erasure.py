"""Redaction and erasure, judged by what is left in the store's bytes."""

import json
import time
from contextlib import suppress

import pytest

from antimode.backends.store import Change
from antimode.config import Config
from antimode.errors import InputError
from antimode.events.features import fingerprint
from antimode.examples import store as examples
from antimode.examples.retention import ExampleKey, tag
from antimode.examples.sample import read_sample
from antimode.late_scores.score import LateScore
from antimode.rollouts.withheld import kept_values, remember
from antimode.runtime.erasures import ERASURES
from tests.events.otlp.spans import chat, messages, span, traces
from tests.examples import markers
from tests.servers.server import wait_until
from tests.stage import Stage

REDACT = {"privacy.py": "import re\ndef redact(text): return re.sub(r'zqsecret\\w*', 'x', text)"}
ROUTINE = {"rubric": {"good": {"type": "provided"}}, "examples": {"keep": "1h"}}


def marked(n):
    """One of a person who has many conversations, with a marker in every field."""
    return {
        "id": f"zqident{n}",
        "unit": f"zqunit{n}",
        "pair": f"zqpair {n}",
        "input": "zqinput zqsecret",
        "output": "bad zqoutput zqsecret",
        "reference": "zqreference",
        "context": ["zqcontext"],
        "tool_calls": [
            {"name": "zqtool", "arguments": {"zqargument": "zqvalue"}},
            {"name": "zqsecrettool"},
        ],
        "model": "zqmodel",
        "customer": "zqcustomer",
        "nickname": "zqsecretname",
        "zqsecretkey": 1,
        "email": "zqaddress@example.com",
        "order": f"zqorder{n}",
    }


def of_spans(n):
    said = {"gen_ai.input.messages": json.dumps(messages("user", "zqspaninput"))}
    who = {"session.id": f"zqsession{n}", "email": "zqaddress@example.com", "team": "zqteam"}
    return span(n, 1, chat("zqspanoutput") | said | who)


def test_nothing_of_a_person_is_left_in_the_store(serve, judge, replicas_of):
    rubric = {
        "good": {"type": "provided"},
        "liked": {"type": "feedback"},
        "kind": judge.criterion(),
        "exact": {"type": "match"},
        "shape": {"type": "json"},
    }
    config = {
        "rubric": rubric,
        "examples": {"redact": "privacy:redact"},
        "judging": {"concurrency": 1},
    }
    replicas, stored = replicas_of(lambda: serve(config, files=REDACT))
    first, last = replicas[0], replicas[-1]
    first.post("/v1/events", [marked(n) for n in range(20)])
    wait_until(lambda: first.get("/v1/status")["judge"]["judged"] == 20)
    wait_until(lambda: not [marker for marker in stored() if "secret" in marker])

    judge.gate.clear()
    last.post("/v1/events", [marked(n) for n in range(20, 40)])
    last.post("/v1/events", {"id": "r1", "output": "zqstranger", "customer": "someone"})
    words = {"comment": "zqcomment", "reasons": {"good": "zqreason"}}
    scores = [{"id": f"zqident{n}", "scores": {"good": 0}} | words for n in range(40)]
    votes = [{"unit": f"zqunit{n}", "scores": {"liked": 0}} | words for n in range(40)]
    last.post("/v1/scores", [*scores, *votes, {"unit": "zqnobody", "scores": {"liked": 0}}])
    faulty = [{"latency_ms": "zqfault"}, {"time": "zqfault"}, {"context": {"zqfault": "zqfault"}}]
    last.post("/v1/events", [marked(40 + n) | fault for n, fault in enumerate(faulty)])
    last.post("/v1/scores", {"id": "r1", "scores": {"good": "zqfault"}})
    first.post("/v1/traces", traces(*map(of_spans, range(1, 9))))
    wait_until(lambda: {"zqspaninput", "zqcomment", "zqcustomer", "zqteam"} <= stored())
    wait_until(lambda: first.get("/v1/status")["late_scores_unmatched"] == 1)

    done = last.cli("cases", "erase", "--where", "email=zqaddress@example.com")
    assert done.stdout.startswith("Erased "), done.stderr
    judge.gate.set()
    with suppress(TimeoutError):
        wait_until(lambda: time.sleep(0.5) or stored() == {"zqstranger"}, 30)
    assert stored() == {"zqstranger"}


@pytest.fixture
def replicas_of(request):
    """Gives the replicas that `start` makes, and a search of their store."""

    def started(start):
        first = start()
        if request.node.callspec.params["serve"] == "embedded":
            return [first], lambda: markers.in_folder(first.data_dir)
        redis, name = request.getfixturevalue("redis_server"), first.get("/v1/status")["name"]
        return [first, start()], lambda: markers.in_redis(redis, name)

    return started


def kept(stage):
    index = stage.service.examples.index()
    return {example.id for example in index.read(index.entries)}


def sampled(stage):
    config = stage.service.config.varied(examples=None)
    return {event.id for event in read_sample(stage.service.store, config, 0, stage.now + 1)}


@pytest.mark.parametrize(
    ("whose", "gone"),
    [
        ({"where": ("user", "16")}, {"r16", "r36"}),
        ({"where": ("email", "7@example.com")}, {"r7", "r27"}),
        ({"where": ("unit", "c3")}, {"r3"}),
        ({"unit": "c3"}, {"r3"}),
        ({"event_id": "r5"}, {"r5"}),
        ({"where": ("user", "c3")}, set()),
    ],
)
@pytest.mark.parametrize("keeps_text", [False, True])
def test_it_takes_that_persons_requests_and_no_others(whose, gone, keeps_text):
    stage = Stage(Config.parse(ROUTINE | ({} if keeps_text else {"examples": None})), shards=3)
    people = [{"user": n % 20, "email": f"{n % 20}@example.com"} for n in range(40)]
    stage.send({"id": f"r{n}", "unit": f"c{n}", "good": 1} | who for n, who in enumerate(people))
    stage.wait(1)
    assert stage.service.erasures.erase(**whose) == len(gone)
    stage.wait(10)
    others = {f"r{n}" for n in range(40)} - gone
    assert (sampled(stage), kept(stage)) == (others, others if keeps_text else set())


LONG = "zqlong " * 40 + "\nend"


@pytest.mark.parametrize(
    ("sent", "where"),
    [
        ({"user": {"email": "zqaddress"}}, ("user.email", "zqaddress")),
        ({"attributes": {"user": {"account": {"id": 16}}}}, ("user.account.id", "16")),
        ({"attributes": '{"user": {"id": 16}}'}, ("user.id", "16")),
        ({"to": ["someone", "zqaddress"]}, ("to", "zqaddress")),
        ({"to": [{"name": "zqaddress"}]}, ("to.name", "zqaddress")),
        ({"postal": LONG}, ("postal", LONG)),
        ({"attributes": {"postal": LONG}}, ("postal", LONG)),
        ({"person": "zqperson"}, ("person", "zqperson")),
        ({"model": "zqmodel"}, ("model", "zqmodel")),
        ({"Email": "zqÄnn@X.example"}, ("email", "ZQänn@x.example")),
        ({"postal": LONG}, ("postal", LONG.upper())),
        ({"account": "16.0"}, ("account", "16")),
        ({"cc": [f"m{n}@big.example" for n in range(4000)]}, ("cc", "m3990@big.example")),
        ({"owners": [{"email": "zqaddress"}]}, ("owners.0.email", "zqaddress")),
        ({"teams": {"7": [{"email": "zqaddress"}]}}, ("teams.7[-1].email", "zqaddress")),
    ],
)
@pytest.mark.parametrize("is_sampled", [False, True])
def test_a_field_that_is_no_attribute_selects_it_too(sent, where, is_sampled, judge, monkeypatch):
    if not is_sampled:
        monkeypatch.setattr("antimode.examples.sampler.Sampler.features", lambda *_: [])
    judge.gate.clear()
    rubric = {"rubric": {"kind": judge.criterion()}, "fields": {"unit": "person"}}
    stage = Stage(Config.parse(ROUTINE | rubric))
    other = {"output": "zqstranger", "user": {"email": "x"}, "postal": f"{LONG}s"}
    stage.send([{"id": "zqident", "output": "zqoutput"} | sent, {"id": "r1"} | other])
    stage.wait(1)
    assert markers.in_memory(stage.service.store) >= {"zqident", "zqoutput"}
    assert stage.service.erasures.erase(where=where) == 1
    assert markers.in_memory(stage.service.store) == {"zqstranger"}
    judge.gate.set()
    stage.service.close()


def test_a_number_that_is_an_objects_key_is_no_index():
    stage = Stage(Config.parse(ROUTINE))
    stage.send({"id": f"r{n}", "members": {n: True}, "good": 1} for n in ("16", "17"))
    stage.wait(1)
    assert stage.service.erasures.erase(where=("members.16", "true")) == 1
    assert kept(stage) == {"r17"}


def test_what_was_stored_without_hashes_goes_in_any_letter_case(monkeypatch):
    for module in ("worker.scoring", "examples.collector"):
        monkeypatch.setattr(f"antimode.{module}.fingerprints", lambda *_: ())
    stage = Stage(Config.parse(ROUTINE | {"slices": ["team"]}))
    stage.send({"id": team, "team": team, "good": 1} for team in ("Red", "red", "blue"))
    stage.wait(1)
    assert stage.service.erasures.erase(where=("team", "RED")) == 2
    assert kept(stage) == sampled(stage) == {"blue"}


def test_a_value_that_outlasted_its_requests_goes_in_any_letter_case():
    stage = Stage(Config.parse(ROUTINE))
    store, seen = stage.service.store, [("customer", "Ann"), ("customer", "Bo"), ("pet", "ANN")]
    remember(change := Change(), {fingerprint(*each): each[1] for each in seen}, stage.now)
    store.commit(change)
    stage.service.erasures.erase(where=("customer", "ann"))
    assert kept_values(store) == {"Bo", "ANN"}


@pytest.mark.parametrize("attribute", ["input", "request.message"])
def test_a_field_of_text_is_refused_unless_it_is_declared(attribute):
    with pytest.raises(InputError, match="nothing was erased"):
        Stage(Config.parse(ROUTINE)).service.erasures.erase(where=(attribute, "hi"))
    stage = Stage(Config.parse(ROUTINE | {"slices": [attribute]}))
    stage.send([{"id": "r1", "input": "hi", "request": {"message": "hi"}}])
    stage.wait(1)
    assert stage.service.erasures.erase(where=(attribute, "hi")) == 1


def test_what_was_still_in_the_log_goes_too_but_not_what_the_person_asks_later():
    stage = Stage(Config.parse(ROUTINE))
    stage.send([{"id": "before", "user": "ann", "good": 1}])
    assert stage.service.erasures.erase(where=("user", "ann")) == 0
    stage.now += 1
    stage.send([{"id": "after", "user": "ann", "good": 1}])
    stage.wait(10)
    assert kept(stage) == sampled(stage) == {"after"}

    # As a judge's words are, which were on their way while that request was found.
    words = LateScore("before", None, {"good": 0.0}, said={"good": "zqwords"})
    stage.service.log.append([("before", words.record())])
    stage.wait(1)
    assert "zqwords" in markers.in_memory(stage.service.store)
    stage.wait(10)
    assert "zqwords" not in markers.in_memory(stage.service.store)
    assert kept(stage) == {"after"}
    assert not ERASURES.read(stage.service.store)


def test_it_reaches_the_sample_of_an_earlier_configuration():
    stage = Stage(Config.parse(ROUTINE | {"examples": None}))
    stage.send({"id": f"r{n}", "customer": "zqcustomer", "good": 1} for n in range(9))
    stage.wait(1)
    rubric = {"other": {"type": "provided"}}
    stage.restart(Config.parse({"rubric": rubric, "drift": {"window": "6h"}}))
    assert stage.service.erasures.erase(where=("customer", "zqcustomer")) == 9
    assert not markers.in_memory(stage.service.store)


def test_a_reason_that_a_producer_puts_on_the_log_is_not_stored():
    stage = Stage(Config.parse(ROUTINE | {"examples": None}))
    stage.start()
    stage.send([{"id": "a", "variant": "new"}])
    score = {"kind": "late_score", "id": "a", "scores": {"good": 0}, "reasons": {"good": "zqwords"}}
    stage.service.log.append([("a", json.dumps(score).encode())])
    stage.wait(1)
    assert not markers.in_memory(stage.service.store)


def test_an_attached_record_holds_its_example_and_goes_with_it(monkeypatch):
    monkeypatch.setattr(examples, "ATTACHED", ("notes",))
    stage = Stage(Config.parse(ROUTINE))
    store = stage.service.store
    stage.send({"id": name, "good": 1} for name in "abc")
    stage.wait(1)
    store.commit(Change(writes={("notes", f"{tag(name)}/1"): b"" for name in "ab"}))
    monkeypatch.setattr("antimode.examples.retention.MAX_RECENT", 0)
    stage.wait(20)
    assert kept(stage) == {"a", "b"}
    stage.service.erasures.erase("a")
    assert store.keys("notes") == [f"{tag('b')}/1"]
    stage.send([{"id": "d", "good": 0}])
    stage.wait(3590)
    assert store.keys("notes") == []


def test_the_chances_of_the_drawn_examples_account_for_all_the_traffic(monkeypatch):
    monkeypatch.setattr("antimode.examples.collector._A_WINDOW", {"any": 300, "failing": 0})
    stage = Stage(Config.parse(ROUTINE))
    stage.send({"id": f"r{n}", "good": 1} for n in range(5000))
    stage.wait(1)
    entries = stage.service.examples.index().entries
    assert len(entries) < 1500
    assert sum(1 / entry.chance for entry in entries) == pytest.approx(5000, rel=0.1)
    assert {entry.key for entry in entries} == set(stage.service.store.keys("examples"))
    assert ExampleKey.of("1.0/2.0/1.0/a/b/c/d/10").chance == 1


def test_the_turns_of_a_conversation_go_with_the_one_that_names_the_person():
    stage = Stage(Config.parse({"rubric": {"ok": {"type": "provided"}}, "examples": {}}))
    turns = [{"unit": "a", "email": "ann@example.com"}, {"unit": "a"}, {"unit": "b"}]
    stage.send({"id": str(n), "output": "Hi", "ok": 1} | turn for n, turn in enumerate(turns))
    stage.wait(1)
    assert stage.service.erasures.erase(where=("email", "ann@example.com")) == 2
    assert (len(kept(stage)), len(sampled(stage))) == (1, 1)


PEOPLE = {"steps": ["customer=zqinvited:1h", "50%"], "except": ["owner.email=zqkept@x.org"]}
WHY = {"reason": "a test"}


def test_an_erased_audience_stays_only_while_its_flag_is_served(serve, replicas_of, hook_receiver):
    hooks = [{"type": "webhook", "url": hook_receiver.url}]
    config = ROUTINE | {"hooks": hooks, "guard": {"interval": 0.2, "lateness": 0.2}}
    replicas, stored = replicas_of(lambda: serve(config))
    first, last = replicas[0], replicas[-1]
    arms = {"baseline": "old", "canary": "new"}
    first.post("/v1/rollouts", arms | PEOPLE | {"name": "r"})
    first.post("/v1/rollouts", {"name": "other", "except": ["customer=zqstranger"]} | arms)
    # The flag has told the last of these its audience, and it lacks the attribute.
    told = {"rollout": {"name": "r", "audiences": PEOPLE["except"]}}
    people = [{"owner": {"email": "zqkept@x.org"}}, {"customer": "zqinvited"}, told]
    last.post("/v1/events", [{"variant": "old", "output": "zqanswer"} | who for who in people])
    wait_until(lambda: "zqanswer" in stored())
    wait_until(lambda: "no event has" in str(first.get("/v1/rollouts/other")))
    last.post("/v1/rollouts/r/stop", WHY)

    done = last.cli("cases", "erase", "--where", "owner.email=ZQKEPT@x.org")
    assert done.stdout.startswith("Erased 2.\nThe flag of r needs"), done.stderr
    assert first.post("/v1/examples/erase", {"id": "nobody's"}) == {"erased": 0}
    first.post("/v1/examples/erase", {"where": "customer=zqinvited"})
    assert first.post("/v1/rollouts/r/restart", WHY)["excepted"] == [
        "owner.email=(withheld audience 2)"
    ]
    flag = first.get("/v1/flags")["flags"]["r"]
    assert (flag["audiences"], flag["excepted"]) == (["customer=zqinvited"], PEOPLE["except"])

    last.post("/v1/rollouts/r/revert", WHY)
    with suppress(TimeoutError):
        wait_until(lambda: time.sleep(0.5) or stored() == {"zqstranger"}, 30)
    assert stored() == {"zqstranger"}


@pytest.mark.parametrize(
    "whose",
    [
        {"where": ("owner.email", "ZQkept@x.org")},
        {"where": ("owner.0.email", "zqkept@x.org")},
        {"where": ("user", "16")},
        {"unit": "c16"},
    ],
)
def test_an_ended_attempt_loses_the_audience_of_whoever_is_erased(whose):
    stage = Stage(Config.parse(ROUTINE))
    stage.start(weight=0.5, excepted=["owner.email=zqkept@x.org", "team=zqteam"])
    theirs = {"user": 16, "unit": "c16", "owner": {"email": "zqkept@x.org"}}
    stage.send({"variant": "old", "team": "zqteam"} | who for who in (theirs, {"user": 17}))
    for _ in range(3):
        stage.wait(60)
    assert "no event has" not in str(stage.rollout.cautions)
    stage.service.rollouts.override("r", "revert", "a test", "ana")
    stage.wait(1)
    stage.service.erasures.erase(**whose)
    assert markers.in_memory(stage.service.store) == {"zqteam"}
    assert "zqkept" not in str(stage.service.rollouts.current())
    assert stage.service.rollouts.revealed(stage.rollout).excepted == [
        "owner.email=(withheld audience 1)",
        "team=zqteam",
    ]


def test_an_audience_that_matches_nobody_is_warned_of_and_still_erased():
    stage = Stage(Config.parse(ROUTINE))
    stage.send([{"variant": "old", "owner": {"email": "zqkept@x.org"}}])
    stage.wait(60)
    stage.start(weight=0.5, excepted=["owner.email=ZQkept@x.org", "owner.emial=zqkept@x.org"])
    said = stage.rollout.transitions[0].reason
    assert "owner.emial=(withheld audience 2)" in said and "audience 1" not in said
    stage.service.rollouts.override("r", "revert", "a test", "ana")
    stage.wait(1)
    stage.service.erasures.erase(where=("owner.email", "zqkept@x.org"))
    assert markers.in_memory(stage.service.store) == set()


@pytest.mark.parametrize("end", ["forget", "start"])
def test_an_observed_flag_protects_an_erased_person_until_its_split_ends(end):
    stage = Stage(Config.parse(ROUTINE))
    stage.start(weight=0.5, observe_only=True, excepted=["unit=zqkept"])
    stage.service.rollouts.override("r", "revert", "a test", "ana")
    stage.service.erasures.erase(unit="zqkept")
    stage.service.flags.refresh({})
    assert stage.service.flags.served.flags["r"].excepted == ["unit=zqkept"]
    if end == "forget":
        stage.service.rollbacks.forget("r", "", "ana")
    else:
        stage.start(weight=0.5)
    assert markers.in_memory(stage.service.store) == set()
