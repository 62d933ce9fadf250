"""The questions in a file of events, and which of them an earlier run has answered."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from antimode.config import Config
from antimode.errors import InputError
from antimode.events.event import Event, digest
from antimode.events.files.read import read_records
from antimode.events.mapping import EventParser
from antimode.events.paths import find_key, first_step, follow
from antimode.ingest.scoring import Scorer
from antimode.offline.regression.answers import Fields, to_json
from antimode.schema import plain_errors


def read_cases(path: str, format: str | None, config: Config | None) -> list[Fields]:
    """Each question once, without what an earlier variant made of it."""
    parse = Scorer(config).parse if config else EventParser({}, ()).parse
    input_path = config.fields.get("input") if config else None
    cases: dict[str, Fields] = {}
    for place, record in read_records(path, format):
        with plain_errors(place):
            case = _case(parse(record), _as_given(record, input_path))
            first = cases.setdefault(case["pair"], case)
            if first["input"] != case["input"]:
                raise InputError("an earlier case has this `pair` or `id`, and another input")
    if not cases:
        raise InputError(f"{path}: there are no cases in it")
    return list(cases.values())


def _case(event: Event, given: Any) -> Fields:
    if event.input is None:
        raise InputError(
            "the case has no `input`. If it has another name, map it: `fields: {input: question}`"
        )
    case = {
        "unit": event.unit,
        # A chat stays a list of messages, as the application would get it.
        "input": given if isinstance(given, list | dict) else event.input,
        "reference": event.reference,
        "context": event.context,
        "attributes": event.attributes or None,
    }
    case = {name: value for name, value in case.items() if value is not None}
    return {"pair": event.pair or event.id or f"case-1{digest(to_json(case), 15)}"} | case


def _as_given(record: Mapping[str, Any], path: str | None) -> Any:
    if path and (start := first_step(path, record)):
        return follow(record[start[0]], start[1])
    return record.get(find_key("input", record))


def requests_of(cases: Sequence[Fields], variant: str, repeats: int) -> Iterator[Fields]:
    for repeat in range(1, repeats + 1):
        for case in cases:
            own = {"id": case["pair"] + f"/{repeat}" * (repeat > 1), "variant": variant}
            # So that repeats are one observation even under `fields: {pair: id}`.
            yield own | ({"unit": case["pair"]} if repeats > 1 else {}) | case


def resume(path: Path, requests: Sequence[Fields]) -> list[Fields]:
    """The requests that the file has no answer to. A last line that was cut short is removed."""
    text = path.read_bytes()
    whole = text[: text.rfind(b"\n") + 1]
    wanted, answered = {request["id"]: request for request in requests}, set()
    for number, line in enumerate(whole.splitlines(), 1):
        try:
            event = json.loads(line)
            request = wanted[event["id"]]
            same = all(to_json(event[k]) == to_json(request[k]) for k in ("variant", "input"))
        except (ValueError, LookupError, TypeError):
            same = False
        if not same:
            raise InputError(
                f"{path}, line {number}: not an answer from this variant to one of these cases"
            )
        answered.add(event["id"])
    if (cut := text[len(whole) :]) and not b'{"id":'.startswith(cut[:6]):
        raise InputError(f"{path}: its last line was not written by `antimode run`")
    with path.open("r+b") as file:
        file.truncate(len(whole))
    return [request for request in requests if request["id"] not in answered]
