"""Turns SmolLM3's published weights into a 4-bit GGUF file, without torch."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy to read bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Kind = gguf.GGMLQuantizationType

_ROWS_AT_ONCE = 256  # Keeps the quantizer's temporary arrays small.


def convert(source: Path, target: Path, progress: Callable[[int, int], None]) -> None:
    """Write the model in the folder `source` to `target`, holding one tensor in memory at a time."""
    config = json.loads((source / "config.json").read_bytes())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "smollm3")
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_bytes()))

    total = done = 0
    for shard, name in _tensors(source):
        shape = tuple(shard.get_slice(name).get_shape())
        kind = _kind(name, shape)
        size = int(np.prod(gguf.quant_shape_to_byte_shape(shape, kind)))
        stored_name = names.get_name(name, try_suffixes=(".weight",))
        if stored_name is None:
            raise ValueError(f"{name} is not a tensor of SmolLM3")
        writer.add_tensor_info(stored_name, shape, np.dtype(np.float32), size, raw_dtype=kind)
        total += size

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for shard, name in _tensors(source):
        packed = _pack(name, shard.get_tensor(name), config)
        writer.write_tensor_data(packed)
        done += packed.nbytes
        progress(done, total)
    writer.close()


def _tensors(source: Path) -> Iterator[tuple[Any, str]]:
    for path in sorted(source.glob("*.safetensors")):
        with safe_open(path, framework="numpy") as shard:
            for name in shard.offset_keys():
                yield shard, name


def _kind(name: str, shape: tuple[int, ...]) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    # The embedding is also the output layer, where rounding costs the most.
    return Kind.Q8_0 if "embed_tokens" in name else Kind.Q4_0


def _pack(name: str, weights: NDArray[Any], config: dict[str, Any]) -> NDArray[Any]:
    kind = _kind(name, weights.shape)
    if kind == Kind.F32:
        return weights.astype(np.float32)
    if name.endswith("q_proj.weight"):
        weights = _interleave(weights, config["num_attention_heads"])
    elif name.endswith("k_proj.weight"):
        weights = _interleave(weights, config["num_key_value_heads"])
    bands = (weights[row : row + _ROWS_AT_ONCE] for row in range(0, len(weights), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(band.astype(np.float32), kind) for band in bands])


def _interleave(weights: NDArray[Any], heads: int) -> NDArray[Any]:
    """The published weights rotate a head's two halves against each other; llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name("SmolLM3")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    tokens = [f"[PAD{number}]" for number in range(config["vocab_size"])]
    types = [gguf.TokenType.UNUSED] * len(tokens)
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], types[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
