"""Folders with only a config and a tokenizer, from which vLLM and SGLang build a model.

python tests/served_models.py FOLDER
"""

import json
import sys
from pathlib import Path

_COMMON = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "vocab_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 2048,
    "torch_dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
}
_LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
_EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128, "norm_topk_prob": True}
MODELS = {
    "dense": _LLAMA,
    "experts": {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", **_EXPERTS},
    "hybrid": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        **_EXPERTS,
        "layer_types": ["linear_attention", "full_attention"],
        "full_attention_interval": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "shared_expert_intermediate_size": 128,
    },
    "llama-8b": {
        **_LLAMA,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "vocab_size": 128256,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 8192,
    },
}


def write(folder, name):
    folder = Path(folder, name)
    folder.mkdir(parents=True, exist_ok=True)
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    tokens = [*special.values(), *(f"w{number}" for number in range(3, 512))]
    words = {"type": "WordLevel", "vocab": {token: number for number, token in enumerate(tokens)}, "unk_token": "<unk>"}
    files = {
        "config": {**_COMMON, **MODELS[name]},
        "tokenizer": {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words},
        "tokenizer_config": {"tokenizer_class": "PreTrainedTokenizerFast", **special},
    }
    for file, content in files.items():
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder


if __name__ == "__main__":
    for name in MODELS:
        write(sys.argv[1], name)
