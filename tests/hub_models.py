"""Makes a model's folder at its real dimensions: a config, a tokenizer, and sparse weights that are all zeros.

`make` needs torch and transformers. The dimensions and the ids of special tokens are those of the published models.
"""

import itertools
import json
import string
from dataclasses import dataclass, field
from pathlib import Path

SHARD_BYTES = 5 * 10**9
DTYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32", "float8_e4m3fn": "F8_E4M3", "bool": "BOOL"}
DTYPES |= {"int64": "I64", "int32": "I32", "int8": "I8", "uint8": "U8"}


@dataclass(frozen=True)
class Tokenizer:
    ordinary: int
    """How many tokens come before the special ones."""
    special: list[str]
    settings: dict[str, str]
    turn: tuple[str, str, str]
    """What a chat has before the role, between the role and the text, and after the text."""


@dataclass(frozen=True)
class Model:
    architecture: str
    config: dict
    tokenizer: Tokenizer
    files: dict[str, dict] = field(default_factory=dict)
    splits_experts: bool = True
    """Whether the published checkpoint has a tensor for each expert, as `save_pretrained` writes it."""


_QWEN_MARKS = """endoftext im_start im_end object_ref_start object_ref_end box_start box_end quad_start quad_end
    vision_start vision_end vision_pad image_pad video_pad"""
_QWEN = (
    [f"<|{mark}|>" for mark in _QWEN_MARKS.split()] + ["<tool_call>", "</tool_call>", "<think>", "</think>"],
    {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
    ("<|im_start|>", "\n", "<|im_end|>\n"),
)
_LLAMA_MARKS = "begin_of_text end_of_text r0 r1 r2 r3 start_header_id end_header_id r4 eot_id"
_FAST = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA_TOKENS = Tokenizer(
    128000,
    [f"<|{mark}|>" for mark in [*_LLAMA_MARKS.split(), *(f"r{number}" for number in range(5, 251))]],
    {**_FAST, "bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"},
    ("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"),
)


def plain_tokens(count):
    return Tokenizer(count - 2, ["<s>", "</s>"], {**_FAST, "bos_token": "<s>", "eos_token": "</s>"}, ("", ": ", "</s>"))


def _sizes(hidden, layers, heads, key_value_heads, **more):
    attention = {"num_attention_heads": heads, "num_key_value_heads": key_value_heads}
    return {"hidden_size": hidden, "num_hidden_layers": layers, **attention, **more}


def _qwen35(architecture, text):
    rope = {"rope_type": "default", "rope_theta": 10**7, "partial_rotary_factor": 0.25}
    text |= {"vocab_size": 248320, "head_dim": 256, "max_position_embeddings": 262144, "eos_token_id": 248044}
    text |= {"linear_num_key_heads": 16, "linear_num_value_heads": 32, "dtype": "bfloat16"}
    text |= {"rope_parameters": {**rope, "mrope_interleaved": True, "mrope_section": [11, 11, 10]}}
    vision = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": text["hidden_size"]}
    marks = {"vision_start": 248053, "vision_end": 248054, "image": 248056, "video": 248057}
    config = {"text_config": text, "vision_config": vision, **{f"{name}_token_id": id for name, id in marks.items()}}
    pixels = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"}
    pixels |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"longest_edge": 2**24, "shortest_edge": 2**16}}
    files = {
        "preprocessor_config.json": {**pixels, "image_processor_type": "Qwen2VLImageProcessorFast"},
        "video_preprocessor_config.json": {**pixels, "video_processor_type": "Qwen3VLVideoProcessor"},
    }
    return Model(architecture, config, Tokenizer(248044, *_QWEN), files, splits_experts=False)


_LLAMA = {"vocab_size": 128256, "bos_token_id": 128000, "eos_token_id": 128001, "rms_norm_eps": 1e-5}
_LLAMA3 = {**_LLAMA, "max_position_embeddings": 8192, "rope_theta": 500000.0}
_EXPERTS = {"num_experts_per_tok": 8, "moe_intermediate_size": 768, "num_experts": 128, "norm_topk_prob": True}
_QWEN3 = {"vocab_size": 151936, "head_dim": 128, "max_position_embeddings": 40960, "eos_token_id": 151645}
MODELS = {
    "Qwen/Qwen3.5-9B": _qwen35("Qwen3_5ForConditionalGeneration", _sizes(4096, 32, 16, 4, intermediate_size=12288)),
    "Qwen/Qwen3.5-35B-A3B": _qwen35(
        "Qwen3_5MoeForConditionalGeneration",
        _sizes(2048, 40, 16, 2, num_experts=256, num_experts_per_tok=8, moe_intermediate_size=512),
    ),
    "Qwen/Qwen3-30B-A3B": Model(
        "Qwen3MoeForCausalLM", _sizes(2048, 48, 32, 4, **_EXPERTS, **_QWEN3), Tokenizer(151643, *_QWEN)
    ),
    "meta-llama/Meta-Llama-3-8B": Model(
        "LlamaForCausalLM", _sizes(4096, 32, 32, 8, intermediate_size=14336, **_LLAMA3), LLAMA_TOKENS
    ),
    "meta-llama/Meta-Llama-3-70B": Model(
        "LlamaForCausalLM", _sizes(8192, 80, 64, 8, intermediate_size=28672, **_LLAMA3), LLAMA_TOKENS
    ),
    "mistralai/Mistral-7B-v0.1": Model(
        "MistralForCausalLM",
        _sizes(4096, 32, 32, 8, intermediate_size=14336, vocab_size=32000, max_position_embeddings=32768),
        plain_tokens(32000),
    ),
    # Attention among Mamba-2 layers.
    "ibm-ai-platform/Bamba-9B-v2": Model(
        "BambaForCausalLM",
        _sizes(4096, 32, 32, 8, intermediate_size=14336, attn_layer_indices=[9, 18, 27], mamba_d_state=128, **_LLAMA),
        LLAMA_TOKENS,
    ),
    # Attention and experts among Mamba-1 layers.
    "ai21labs/Jamba-v0.1": Model(
        "JambaForCausalLM", _sizes(4096, 32, 32, 8, intermediate_size=14336, vocab_size=65536), plain_tokens(65536)
    ),
}


def make(folder, model, layers=None):
    """With `layers`, the model has only that many."""
    import transformers

    settings = json.loads(json.dumps(model.config))
    text = settings.get("text_config", settings)
    if layers:
        text["num_hidden_layers"] = layers
        if "attn_layer_indices" in text:
            text["attn_layer_indices"] = [layers - 1]
    config_class = getattr(transformers, model.architecture).config_class
    config = config_class(**settings, architectures=[model.architecture], torch_dtype="bfloat16")
    make_from_config(folder, config, splits_experts=model.splits_experts)
    write_tokenizer(folder, model.tokenizer)
    for name, content in model.files.items():
        (Path(folder) / name).write_text(json.dumps(content))


def make_from_config(folder, config, shard_bytes=SHARD_BYTES, splits_experts=True):
    """The config names its class in `architectures`. The tensors get the names that `save_pretrained` gives them."""
    import torch
    import transformers

    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config).to(torch.bfloat16)
    tied = dict(model.named_parameters(remove_duplicate=False)).keys() - dict(model.named_parameters()).keys()
    tensors = {name: tensor for name, tensor in model.state_dict().items() if name not in tied}
    if splits_experts and int(transformers.__version__.partition(".")[0]) >= 5:
        from transformers.core_model_loading import revert_weight_conversion

        tensors = revert_weight_conversion(model, tensors)
    config.save_pretrained(folder)
    write_weights(folder, tensors, shard_bytes)


def write_weights(folder, tensors, shard_bytes=SHARD_BYTES, stem="model"):
    shards, filled = [{}], 0
    for name, tensor in tensors.items():
        if filled and filled + tensor.nbytes > shard_bytes:
            shards, filled = [*shards, {}], 0
        shards[-1][name] = tensor
        filled += tensor.nbytes
    if len(shards) == 1:
        write_sparse_file(Path(folder) / f"{stem}.safetensors", tensors)
        return
    files = {}
    for number, shard in enumerate(shards, 1):
        file = f"{stem}-{number:05}-of-{len(shards):05}.safetensors"
        write_sparse_file(Path(folder) / file, shard)
        files |= dict.fromkeys(shard, file)
    index = {"metadata": {"total_size": sum(tensor.nbytes for tensor in tensors.values())}, "weight_map": files}
    (Path(folder) / f"{stem}.safetensors.index.json").write_text(json.dumps(index))


def write_sparse_file(path, tensors):
    """A tensor on the meta device is written as zeros, which take no disk. Any other keeps its values."""
    import torch

    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        dtype = DTYPES[str(tensor.dtype).removeprefix("torch.")]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [end, end + tensor.nbytes]}
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
        for name, tensor in tensors.items():
            if not tensor.is_meta:
                file.seek(8 + len(text) + header[name]["data_offsets"][0])
                file.write(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())


def write_tokenizer(folder, tokenizer):
    """A byte-level BPE of the right size, whose tokens are all pairs of letters and then longer runs of them."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    letters = "\u0120" + string.ascii_lowercase
    runs = ("".join(run) for length in (2, 3, 4) for run in itertools.product(letters, repeat=length))
    merged = list(itertools.islice(runs, tokenizer.ordinary - len(alphabet)))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    special = {id: {"content": token, **flags} for id, token in enumerate(tokenizer.special, tokenizer.ordinary)}
    vocabulary = {token: id for id, token in enumerate(alphabet + merged)}
    merges = [f"{token[:-1]} {token[-1]}" for token in merged]
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": id, **token} for id, token in special.items()],
        **dict.fromkeys(("pre_tokenizer", "post_processor", "decoder"), byte_level),
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    before, between, after = map(json.dumps, tokenizer.turn)
    template = (
        f"{{% for turn in messages %}}{{{{ {before} + turn.role + {between} }}}}"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        "{{ part.text if part.type == 'text' else '<|vision_start|><|' + part.type + '_pad|><|vision_end|>' }}"
        f"{{% endfor %}}{{% endif %}}{{{{ {after} }}}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {before} + 'assistant' + {between} }}}}{{% endif %}}"
    )
    settings = {**tokenizer.settings, "added_tokens_decoder": special, "chat_template": template}
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    files = {"tokenizer.json": definition, "tokenizer_config.json": settings, "vocab.json": vocabulary}
    for name, content in files.items():
        (Path(folder) / name).write_text(json.dumps(content))
    (Path(folder) / "chat_template.jinja").write_text(template)
    (Path(folder) / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), encoding="utf-8")
