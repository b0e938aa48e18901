"""A SmolLM3 with random weights, small enough to convert and serve in a moment."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import save

WIDTH, HEADS, KEY_HEADS, LAYERS, VOCABULARY = 64, 2, 1, 2, 288
SHARDS = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
SPECIAL = ["<|begin_of_text|>", "<|im_start|>", "<|im_end|>"]
CONFIG = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 65536,
    "rms_norm_eps": 1e-6,
    "rope_theta": 5e6,
    "bos_token_id": 257,
    "eos_token_id": 259,
}


def weights(layers=LAYERS):
    key_width = WIDTH // HEADS * KEY_HEADS
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (key_width, WIDTH),
        "self_attn.v_proj": (key_width, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (2 * WIDTH, WIDTH),
        "mlp.up_proj": (2 * WIDTH, WIDTH),
        "mlp.down_proj": (WIDTH, 2 * WIDTH),
    }
    shapes = {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.{number}.{name}": shape for number in range(layers) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    tensors = {f"model.{name}.weight": random.normal(size=shape) for name, shape in shapes.items()}
    # Only letters can win, so that it writes valid text and never stops by itself.
    embedding = tensors["model.embed_tokens.weight"]
    embedding[: ord("a")] *= 0.01
    embedding[ord("z") + 1 :] *= 0.01
    return {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in tensors.items()}


def tokenizer():
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    vocabulary = {chr(byte if byte in visible else next(stand_ins)): byte for byte in range(256)} | {"ĠĠ": 256}
    added = [{"id": 257 + at, "content": text, "special": True} for at, text in enumerate(SPECIAL)]
    return {"model": {"vocab": vocabulary, "merges": [["Ġ", "Ġ"]]}, "added_tokens": added}


def published_files(layers=LAYERS):
    tensors = weights(layers)
    places = {name: SHARDS[".1." in name] for name in tensors}
    documents = {
        "config.json": CONFIG | {"num_hidden_layers": layers},
        "tokenizer.json": tokenizer(),
        "model.safetensors.index.json": {"weight_map": places},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {shard: save({n: t for n, t in tensors.items() if places[n] == shard}) for shard in SHARDS}
