"""Compact bytes for state that holds arrays: MessagePack, compressed with Zstandard."""

import threading
from typing import Any, TypeVar

import msgspec
import numpy as np
import zstandard
from pydantic import BaseModel

from antimode.schema import STORED

State = TypeVar("State")


class _Zstd(threading.local):
    """A context is slower to make than a small record is to read, and threads cannot share one."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(1).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


zstd = _Zstd()


def pack(state: object) -> bytes:
    return zstd.compress(msgspec.msgpack.encode(state, enc_hook=encode_other))


def unpack(packed: bytes, kind: type[State]) -> State:
    return msgspec.msgpack.decode(zstd.decompress(packed), type=kind, dec_hook=decode_other)


def encode_other(value: BaseModel | np.generic | np.ndarray[Any, Any]) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, np.generic):
        return value.item()
    return value.dtype.str, value.shape, value.tobytes()


def decode_other(kind: type, packed: Any) -> object:
    if isinstance(packed, dict) and issubclass(kind, BaseModel):
        return kind.model_validate(packed, context=STORED)
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()
