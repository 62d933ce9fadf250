"""OTLP over HTTP. Each answer, a refusal too, is in the encoding of its request."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response

from antimode.errors import InputError, NotFoundError, TooLargeError, UnavailableError
from antimode.events.otlp.conventions import is_genai
from antimode.events.otlp.piece import NO_IDS, Signal, decode_pieces, encode_piece, inbox_records
from antimode.runtime.service import Service
from antimode.web.addressing import Address, address_of
from antimode.web.bodies import JSON, MAX_OTLP_BYTES, PROTOBUF, media_type, work_on_body

router = APIRouter(prefix="/v1")


@router.post("/traces")
async def post_traces(request: Request) -> Response:
    """Spans of the GenAI or OpenInference conventions. Answers once they are durable."""
    return await _receive(request, "traces")


@router.post("/logs")
async def post_logs(request: Request) -> Response:
    """The messages and evaluations that belong to those spans. Other records are dropped."""
    return await _receive(request, "logs")


async def _receive(request: Request, signal: Signal) -> Response:
    kind = media_type(request.headers)
    try:
        if kind not in (JSON, PROTOBUF):
            raise HTTPException(415, f"Content-Type must be {PROTOBUF} or {JSON}")
        address = address_of(request)
        accept = partial(_accept, address, signal, kind == JSON)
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
    from antimode.events.otlp import size, wire

    export = wire.from_request(body, signal, as_json)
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
    del export  # The records take its memory.
    strays = _place_by_trace(values)
    address.is_stray = bool(strays)
    names = sorted(address.services) if address.only is None else [address.only]
    unowned = (
        f"service.name is none of these applications: {', '.join(names)}. "
        "Add it to one's otlp.services, or put /apps/NAME before the path"
    )
    if strays and not values:
        raise InputError(unowned)
    if any(is_genai(piece) for value in strays for piece in decode_pieces(value)):
        # The sender is told too, but a Collector only logs that.
        address.count_refused(f"/v1/{signal}", 200)
    failure = None
    for name, service in address.services.items():
        try:
            _put(service, inbox_records(values.get(name, ())), rejected[name])
        except UnavailableError as error:
            # The others get theirs now, and drop the repeats when the sender tries again.
            failure = error
    if failure:
        raise failure
    return wire.response(
        signal, rejected.total() + len(strays), unowned if strays else NO_IDS, as_json
    )


def _owners(address: Address) -> Callable[[str], str | None]:
    """The application of a `service.name`."""
    if address.found or address.named is not None:
        name = address.service.config.name
        return lambda _: name
    allowed = [s.config for name, s in address.services.items() if address.only in (None, name)]
    return {source: config.name for config in allowed for source in config.otlp_services}.get


def _place_by_trace(values: dict[str | None, list[tuple[str, bytes]]]) -> list[bytes]:
    """Another service's spans, such as a gateway's, go with their trace. Gives the rest."""
    unowned, strays = values.pop(None, []), []
    owners = {t: name for name, own in values.items() for t, _ in own} if unowned else {}
    for trace, value in unowned:
        if trace in owners:
            values[owners[trace]].append((trace, value))
        else:
            strays.append(value)
    return strays


def _put(service: Service, values: list[bytes], rejected: int) -> None:
    if values:
        if service.inbox is None:
            raise HTTPException(404, "this service was set up without OTLP")
        service.inbox.put(values)
        service.rest.wake()
    service.ingest.count_rejected(rejected, NO_IDS)


def _refusal(status: int, reason: str, kind: str) -> Response:
    from antimode.events.otlp import wire

    kind = PROTOBUF if kind == PROTOBUF else JSON
    headers = {"Retry-After": "5"} if status == 503 else None
    return Response(wire.refusal(reason, kind == JSON), status, headers, kind)
