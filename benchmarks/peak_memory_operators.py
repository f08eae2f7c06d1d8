"""The eager PyTorch baselines of Liger Kernel's memory benchmarks, for `peak_memory.py`. This runs inside the lab.

Each function sets a workload up, and returns its step. Where Liger's script also keeps its own layer on the card, so
does the workload.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Step = Callable[[], object]
BF16 = torch.bfloat16


def _input(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.randn(shape, dtype=dtype, device="cuda", requires_grad=True)


def _linear(inputs: int, outputs: int) -> Any:
    return nn.Linear(inputs, outputs, bias=False, dtype=BF16, device="cuda")


def cross_entropy(tokens: int, vocabulary: int) -> Step:
    logits, labels = _input(tokens, vocabulary), torch.randint(vocabulary, (tokens,), device="cuda")
    return lambda: F.cross_entropy(logits, labels).backward()


def linear_cross_entropy(tokens: int) -> Step:
    heads = [_linear(4096, 128256) for _ in range(2)]
    x, labels = _input(tokens, 4096, dtype=BF16), torch.randint(128256, (tokens,), device="cuda")
    return lambda: F.cross_entropy(heads[0](x), labels).backward()


def kl_div(tokens: int, vocabulary: int) -> Step:
    predicted = _input(tokens, vocabulary).log_softmax(-1)
    target = torch.randn(tokens, vocabulary, device="cuda").softmax(-1)
    return lambda: F.kl_div(predicted, target, reduction="batchmean").backward(retain_graph=True)


def tvd(tokens: int, vocabulary: int) -> Step:
    predicted = _input(tokens, vocabulary).softmax(-1)
    target = torch.randn(tokens, vocabulary, device="cuda").softmax(-1)
    return lambda: (((predicted - target).abs() / 2).sum() / tokens).backward(retain_graph=True)


def embedding(tokens: int, width: int, vocabulary: int) -> Step:
    tables = [nn.Embedding(vocabulary, width, device="cuda") for _ in range(2)]
    ids = torch.randint(vocabulary, (tokens,), device="cuda")

    def step() -> None:
        y = tables[0](ids)
        y.backward(torch.randn_like(y))

    return step


def gated_mlp(activation: str, batch: int, length: int, mode: str) -> Step:
    x = _input(batch, length, 4096, dtype=BF16)
    gate, up, down = _linear(4096, 11008), _linear(4096, 11008), _linear(11008, 4096)
    activate = nn.GELU("tanh") if activation == "gelu" else nn.SiLU()
    # Liger's script has timed forward and backward passes in the same process, so cuBLAS has its workspaces for both.
    small = _input(8, 8)
    (small @ small).sum().backward()

    def forward() -> Any:
        return down(activate(gate(x)) * up(x))

    def full() -> None:
        y = forward()
        y.backward(torch.randn_like(y), retain_graph=True)

    if mode == "backward":
        gradient, y = torch.randn_like(x), forward()
        return lambda: y.backward(gradient, retain_graph=True)
    return full if mode == "full" else forward


def _norm_step(make_layer: Callable[[], Any], x: Any) -> Step:
    layers, gradient = [make_layer().cuda() for _ in range(2)], torch.randn_like(x)
    return lambda: layers[0](x).backward(gradient, retain_graph=True)


def layer_norm(tokens: int, width: int) -> Step:
    return _norm_step(lambda: nn.LayerNorm(width), _input(tokens, width))


def group_norm(channels: int) -> Step:
    return _norm_step(lambda: nn.GroupNorm(channels // 4, channels), _input(128, channels, 512))


def rms_norm(tokens: int, width: int) -> Step:
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    return _norm_step(lambda: LlamaRMSNorm(width), _input(tokens, width, dtype=BF16))


def rope(width: int, length: int) -> Step:
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

    rotary = LlamaRotaryEmbedding(width // 32, device="cuda")
    inputs = [_input(1, length, heads, width // 32, dtype=BF16).transpose(1, 2) for heads in (32, 8)]
    gradients = list(map(torch.randn_like, inputs))
    positions = torch.arange(length, device="cuda")[None]
    cos, sin = rotary(inputs[1], positions)

    def step() -> None:
        outputs = apply_rotary_pos_emb(*inputs, cos, sin, positions)
        torch.autograd.grad(outputs, inputs, gradients, retain_graph=True)

    return step
