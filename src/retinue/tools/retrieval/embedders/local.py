"""A small sentence-transformers model that runs in this process, on onnxruntime."""

import asyncio
import functools
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from retinue.core.errors import ConfigError, missing_extra
from retinue.core.usage import Usage, billed
from retinue.tools.retrieval.embedders.base import FREE, BaseEmbedder

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_MOST_TOKENS = 256  # what the default model was made for

_loading = threading.Lock()


class LocalEmbedder(BaseEmbedder):
    """`source` is a folder or a Hugging Face repository that has `tokenizer.json` and `onnx/model.onnx`."""

    def __init__(self, source: str) -> None:
        if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
            raise missing_extra("embeddings", "embedder='local'")
        self._source = source or DEFAULT
        self.name = f"local:{Path(self._source).name}"

    async def _call(self, texts: list[str], *, query: bool) -> tuple[Any, Usage]:
        return await asyncio.to_thread(self._run, texts)

    def _run(self, texts: list[str]) -> tuple[Any, Usage]:
        with _loading:
            tokenizer, session = _load(self._source)
        names = [given.name for given in session.get_inputs()]
        rows, tokens = [], 0
        for text in texts:  # one at a time: on a CPU, padding a batch costs more than batching saves
            ids = np.array([tokenizer.encode(text).ids], np.int64)
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            rows.append(session.run(None, {name: inputs[name] for name in names})[0][0].mean(axis=0))
            tokens += ids.size
        return rows, billed(Usage(input_tokens=tokens), "local", Path(self._source).name, FREE)


@functools.cache
def _load(source: str) -> tuple[Any, Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when onnxruntime is imported
    import onnxruntime  # type: ignore[import-untyped]
    from tokenizers import Tokenizer, Truncation

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each search has a thread of its own, and idle workers would spin
    try:
        tokenizer = Tokenizer.from_file(_file(source, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MOST_TOKENS)
        model = _file(source, "onnx/model.onnx")
        return tokenizer.compile(), onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # three libraries, whose errors have no common base
        raise ConfigError(
            f"Cannot load the embedder {source}: {str(error).strip().partition(chr(10))[0]} Without a network, put "
            "its tokenizer.json and onnx/model.onnx in a folder, and use embedder='local:FOLDER'."
        ) from error


def _file(source: str, name: str) -> str:
    if (folder := Path(source).expanduser()).is_dir():
        return str(folder / name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(source, name)
    return cached if isinstance(cached, str) else hf_hub_download(source, name)
