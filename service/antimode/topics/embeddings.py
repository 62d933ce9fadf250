"""Sentence embeddings on ONNX Runtime, from a model on the Hugging Face Hub or in a folder."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antimode.errors import InputError
from antimode.topics.ngrams import excerpt

_PLACE = "discovery.embeddings"
_MAX_TOKENS, _BATCH = 128, 16
_REMEMBERED = 10_000


class Embedder:
    def __init__(self, model: str, base_dir: Path | None) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            raise InputError(f"{_PLACE}: needs `pip install 'antimode[embeddings]'`") from None
        self._known: dict[str, NDArray[np.float32]] = {}
        """A search reads each text more than once."""
        folder = (base_dir or Path()) / Path(model).expanduser()
        self._source = folder if folder.is_dir() else model
        weights = self._file("onnx/model.onnx") or self._file("model.onnx")
        vocabulary = weights and self._file("tokenizer.json")
        if not (weights and vocabulary):
            raise InputError(
                f"{_PLACE}: '{model}' is no folder, and no model that the Hub could serve, with "
                "tokenizer.json and onnx/model.onnx"
            )
        pooling = self._file("1_Pooling/config.json")
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # It shares a replica with everything else.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        try:
            settings = json.loads(pooling.read_bytes()) if pooling else {}
            self._first_token = settings.get("pooling_mode_cls_token", False)
            self._tokenizer = Tokenizer.from_file(str(vocabulary)).compile()
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # Neither library has a base class for its errors.
            raise InputError(f"{_PLACE}: cannot load '{model}': {error}") from None

    def _file(self, name: str) -> Path | None:
        if isinstance(self._source, Path):
            return self._source / name if (self._source / name).is_file() else None
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self._source, name))
        except (OSError, ValueError):
            return None

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A row of length one for each text."""
        texts = [excerpt(text) for text in texts]
        vectors = {text: known for text in texts if (known := self._known.get(text)) is not None}
        new = sorted(set(texts) - vectors.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), _BATCH):
            batch = new[start : start + _BATCH]
            vectors.update(zip(batch, self._embed(batch), strict=True))
        if len(self._known) > _REMEMBERED:
            self._known = {}
        self._known |= vectors
        return np.array([vectors[text] for text in texts])

    def _embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        ids, mask = np.zeros((2, len(texts), _MAX_TOKENS), np.int64)
        for row, text in enumerate(texts):
            encoding = self._tokenizer.encode(text.encode(errors="replace").decode())
            tokens = np.array(encoding.ids)[np.array(encoding.attention_mask) > 0][:_MAX_TOKENS]
            ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
        ids, mask = (array[:, : mask.sum(axis=1).max()] for array in (ids, mask))
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        wanted = {entry.name: given[entry.name] for entry in self._session.get_inputs()}
        pooled = self._session.run(None, wanted)[0]
        if pooled.ndim == 3:
            pooled = pooled[:, 0] if self._first_token else (pooled * mask[..., None]).sum(axis=1)
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), np.float32)


@lru_cache(maxsize=2)
def embedder(model: str, base_dir: Path | None) -> Embedder:
    return Embedder(model, base_dir)
