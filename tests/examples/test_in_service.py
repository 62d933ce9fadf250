from tests.runtime.traffic import CONFIG, pairs
from tests.servers.antimode import run_cli
from tests.servers.server import wait_until


def test_an_example_meets_its_late_comment_and_is_erased_by_unit(serve):
    rubric = {"good": {"type": "provided"}, "helpful": {"type": "provided"}}
    service = serve(CONFIG | {"rubric": rubric, "examples": {}})
    events = pairs(3, unit="ann", input="Where is it?")
    name = {"id": events[0]["id"], "variant": events[0]["variant"]}
    service.post("/v1/scores", name | {"scores": {"helpful": 0}, "comment": "Useless"})
    service.post("/v1/events", events)
    service.wait_for_count(6)

    [example] = wait_until(lambda: service.get("/v1/examples?metric=helpful")["examples"])
    assert (example["input"], example["comments"]) == ("Where is it?", ["Useless"])
    assert run_cli("cases", "erase", "--unit", "ann", "--url", service.url).stdout == "Erased 6.\n"
    assert service.get("/v1/examples?metric=good&low=0")["examples"] == []
