"""OTLP over HTTP. Each answer, a refusal too, is in the encoding of its request."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response

from antimode.errors import InputError, NotFoundError, TooLargeError, UnavailableError
from antimode.events.decode import decode_record
from antimode.events.otlp import size
from antimode.events.otlp.piece import NO_IDS, Signal, encode_piece
from antimode.runtime.service import Service
from antimode.web.addressing import Address, address_of
from antimode.web.bodies import MAX_OTLP_BYTES, json_values, work_on_body

router = APIRouter(prefix="/v1")

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_MAX_JSON_VALUES = 2_500_000


@router.post("/traces")
async def post_traces(request: Request) -> Response:
    """Spans of the GenAI or OpenInference conventions. Answers once they are durable."""
    return await _receive(request, "traces")


@router.post("/logs")
async def post_logs(request: Request) -> Response:
    """The messages and evaluations that belong to those spans. Other records are dropped."""
    return await _receive(request, "logs")


async def _receive(request: Request, signal: Signal) -> Response:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind not in (_JSON, _PROTOBUF):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        address = address_of(request)
        accept = partial(_accept, address, signal, kind == _JSON)
        answer = await work_on_body(
            request, accept, address.found.config.name if address.found else None
        )
    except HTTPException as error:
        return _refusal(error.status_code, error.detail, kind)
    except NotFoundError as error:
        return _refusal(404, str(error), kind)
    except InputError as error:
        return _refusal(413 if isinstance(error, TooLargeError) else 400, str(error), kind)
    except UnavailableError as error:
        return _refusal(503, str(error), kind)
    return Response(answer, media_type=kind)


def _accept(address: Address, signal: Signal, as_json: bool, body: bytes) -> bytes:
    from antimode.events.otlp import wire

    if as_json:
        if json_values(body) > _MAX_JSON_VALUES:
            raise TooLargeError(size.TOO_MUCH)
        size.check_json(document := decode_record(body, len(body)))
        export = wire.from_json(document, signal)
    else:
        size.check_protobuf(body, wire.from_protobuf(b"", signal).DESCRIPTOR)
        export = wire.from_protobuf(body, signal)
    owner_of, held = _owners(address), 0
    values: dict[str | None, list[tuple[str, bytes]]] = defaultdict(list)
    rejected: Counter[str | None] = Counter()
    for source, piece in wire.sourced_pieces(export):
        if piece is None:
            rejected[owner_of(source)] += 1
            continue
        values[owner_of(source)].append((piece.trace, value := encode_piece(piece)))
        # Each span gets a copy of its resource, so a small body can stand for a great deal.
        held += len(value)
        if held > 1.5 * MAX_OTLP_BYTES:
            raise TooLargeError(size.TOO_MUCH)
    strays = _place_by_trace(values)
    names = sorted(address.services) if address.only is None else [address.only]
    unowned = (
        f"service.name is none of these applications: {', '.join(names)}. "
        "Add it to one's otlp.services, or put /apps/NAME before the path"
    )
    if strays and not values:
        address.is_stray = True
        raise InputError(unowned)
    failure = None
    for name, service in address.services.items():
        try:
            _put(service, [value for _, value in values.get(name, ())], rejected[name])
        except UnavailableError as error:
            # The others get theirs now, and drop the repeats when the sender tries again.
            failure = error
    if failure:
        raise failure
    return wire.response(signal, rejected.total() + strays, unowned if strays else NO_IDS, as_json)


def _owners(address: Address) -> Callable[[str], str | None]:
    """The application of a `service.name`."""
    if address.found or address.named is not None:
        name = address.service.config.name
        return lambda _: name
    allowed = [s.config for name, s in address.services.items() if address.only in (None, name)]
    return {source: config.name for config in allowed for source in config.otlp_services}.get


def _place_by_trace(values: dict[str | None, list[tuple[str, bytes]]]) -> int:
    """Another service's spans, such as a gateway's, go with their trace. Gives how many cannot."""
    unowned, strays = values.pop(None, []), 0
    owners = {t: name for name, own in values.items() for t, _ in own} if unowned else {}
    for trace, value in unowned:
        if trace in owners:
            values[owners[trace]].append((trace, value))
        else:
            strays += 1
    return strays


def _put(service: Service, values: list[bytes], rejected: int) -> None:
    if values:
        if service.inbox is None:
            raise HTTPException(404, "this service was set up without OTLP")
        service.inbox.put(values)
        service.rouse()
    service.ingest.count_rejected(rejected, NO_IDS)


def _refusal(status: int, reason: str, kind: str) -> Response:
    from antimode.events.otlp import wire

    kind = _PROTOBUF if kind == _PROTOBUF else _JSON
    headers = {"Retry-After": "5"} if status == 503 else None
    return Response(wire.refusal(reason, kind == _JSON), status, headers, kind)
