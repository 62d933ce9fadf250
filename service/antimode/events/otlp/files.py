"""Files of OTLP exports, as the Collector's file exporter writes them. They are read together."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from antimode.errors import InputError
from antimode.events.files.read import name_of, opened
from antimode.events.harnesses.run import documents, whole
from antimode.events.otlp import wire
from antimode.events.otlp.endpoints import Endpoints
from antimode.events.otlp.evaluations import Evaluation
from antimode.events.otlp.piece import EVALUATION, NO_IDS, TRUNCATED, Piece
from antimode.events.otlp.requests import Fields, Request, requests_of
from antimode.schema import plain_errors

_LENGTH_BYTES = 4
_log = logging.getLogger(__name__)


def read_exports(
    paths: Sequence[str], on_bytes: Callable[[str, int], None]
) -> list[tuple[str, Fields]]:
    traces: dict[str, list[Piece]] = defaultdict(list)
    places: dict[str, str] = {}
    evaluations = []
    for path in paths:
        with opened(path, partial(on_bytes, path)) as stream:
            for place, piece in _pieces(whole(stream)):
                if piece.event == EVALUATION:
                    evaluations.append(Evaluation.of(piece))
                else:
                    traces[piece.trace].append(piece)
                    places.setdefault(piece.trace, f"{name_of(path)}, {place}, trace {piece.trace}")

    endpoints = Endpoints()
    answered = {trace: requests_of(pieces, endpoints) for trace, pieces in traces.items()}
    # A failure may stand before the first answer at its endpoint.
    requests = [
        r for t, found in answered.items() for r in found or requests_of(traces[t], endpoints)
    ]
    if not requests:
        raise InputError("there are no GenAI or OpenInference spans in the input")
    if truncated := sum(request.truncated for request in requests):
        _log.warning("In %d of %d requests %s", truncated, len(requests), TRUNCATED)
    if unused := len(traces.keys() - {request.ids.trace for request in requests}):
        _log.warning("%d of %d traces have no span of a model or an agent", unused, len(traces))
    known: dict[str, list[Request]] = defaultdict(list)
    for request in requests:
        for key in request.ids.keys:
            known[key].append(request)
    for evaluation in evaluations:
        for key in evaluation.keys:
            if (index := evaluation.about([r.ids for r in known[key]])) is not None:
                evaluation.add_to(known[key][index].record)
                break
    return [(places[ids.trace], record) for record, ids, _ in requests]


def _pieces(data: bytes) -> Iterator[tuple[str, Piece]]:
    for place, given in _exports(data):
        with plain_errors(place):
            for piece in wire.pieces_of(wire.from_either(given)):
                if piece is None:
                    raise InputError(NO_IDS)
                yield place, piece


def _exports(data: bytes) -> Iterator[tuple[str, Any]]:
    """JSON, one protobuf message, or a series of them that each follow their length."""
    # A protobuf export starts with a line feed and a length, which could be any byte.
    if data.lstrip().startswith((b"{", b"[")) and data.rstrip().endswith((b"}", b"]")):
        for place, document in documents(data):
            for export in document if isinstance(document, list) else [document]:
                yield place, export
    elif data.startswith((b"\n", b"{")):
        yield "as a whole", data
    else:
        start = 0
        while start < len(data):
            body = start + _LENGTH_BYTES
            end = body + int.from_bytes(data[start:body])
            if end > len(data):
                raise InputError(f"byte {start}: not an OTLP export, or one that is cut short")
            yield f"byte {start}", data[body:end]
            start = end
