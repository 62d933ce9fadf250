"""OTLP over HTTP. Each answer, a refusal too, is in the encoding of its request."""

from fastapi import APIRouter, HTTPException, Request, Response

from antimode.errors import InputError, TooLargeError, UnavailableError
from antimode.events.decode import decode_record
from antimode.events.otlp import size
from antimode.events.otlp.piece import NO_IDS, Signal, encode_piece
from antimode.runtime.service import Service
from antimode.web.bodies import MAX_OTLP_BYTES, json_values, work_on_body
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_MAX_JSON_VALUES = 2_500_000


@router.post("/traces")
async def post_traces(service: TheService, request: Request) -> Response:
    """Spans of the GenAI or OpenInference conventions. Answers once they are durable."""
    return await _receive(service, request, "traces")


@router.post("/logs")
async def post_logs(service: TheService, request: Request) -> Response:
    """The messages and evaluations that belong to those spans. Other records are dropped."""
    return await _receive(service, request, "logs")


async def _receive(service: Service, request: Request, signal: Signal) -> Response:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if kind not in (_JSON, _PROTOBUF):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        answer = await work_on_body(request, lambda b: _accept(service, b, signal, kind == _JSON))
    except HTTPException as error:
        return _refusal(error.status_code, error.detail, kind)
    except InputError as error:
        return _refusal(413 if isinstance(error, TooLargeError) else 400, str(error), kind)
    except UnavailableError as error:
        return _refusal(503, str(error), kind)
    return Response(answer, media_type=kind)


def _accept(service: Service, body: bytes, signal: Signal, as_json: bool) -> bytes:
    from antimode.events.otlp import wire

    if service.inbox is None:
        raise HTTPException(404, "this service was set up without OTLP")
    if as_json:
        if json_values(body) > _MAX_JSON_VALUES:
            raise TooLargeError(size.TOO_MUCH)
        size.check_json(document := decode_record(body, len(body)))
        export = wire.from_json(document, signal)
    else:
        size.check_protobuf(body, wire.from_protobuf(b"", signal).DESCRIPTOR)
        export = wire.from_protobuf(body, signal)
    values, rejected, held = [], 0, 0
    for piece in wire.pieces_of(export):
        if piece is None:
            rejected += 1
            continue
        values.append(encode_piece(piece))
        # Each span gets a copy of its resource, so a small body can stand for a great deal.
        held += len(values[-1])
        if held > 1.5 * MAX_OTLP_BYTES:
            raise TooLargeError(size.TOO_MUCH)
    if values:
        service.inbox.put(values)
    service.ingest.count_rejected(rejected)
    return wire.response(signal, rejected, NO_IDS, as_json)


def _refusal(status: int, reason: str, kind: str) -> Response:
    from antimode.events.otlp import wire

    kind = _PROTOBUF if kind == _PROTOBUF else _JSON
    headers = {"Retry-After": "5"} if status == 503 else None
    return Response(wire.refusal(reason, kind == _JSON), status, headers, kind)
