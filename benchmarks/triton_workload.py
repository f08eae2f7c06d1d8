# /// script
# # Triton's own interpreter fails on loops with numpy 2.4.
# dependencies = ["fla-core==0.4.1", "liger-kernel==0.7.0", "packaging", "numpy<2.4"]
#
# [tool.lab]
# environment = "cu128-torch2.10"
# date = 2026-03-21
# ///
"""Operators that Triton's interpreter can run too. Prints the CPU time of a whole call of each, with its backward."""

import json
import os
import statistics
import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
import torch.nn.functional as F
import triton.language as tl
from triton.runtime.autotuner import Autotuner

IS_INTERPRETED = "TRITON_INTERPRET" in os.environ
DEVICE = "cpu" if IS_INTERPRETED else "cuda"
winners = json.loads(os.environ.get("CONFIGURATIONS", "{}"))
current = None
tuned_run = Autotuner.run


def run_and_note_winner(tuner, *args, **kwargs):
    result = tuned_run(tuner, *args, **kwargs)
    winners[f"{current}: {tuner.base_fn.__name__}"] = tuner.configs.index(tuner.best_config)
    return result


def run_winner(tuner, *args, **kwargs):
    """The interpreter cannot autotune, so it gets the configuration that the checker ran."""
    return tuner.fn.run(*args, **kwargs, **tuner.configs[winners[f"{current}: {tuner.base_fn.__name__}"]].all_kwargs())


Autotuner.run = run_winner if IS_INTERPRETED else run_and_note_winner

import fla.utils  # noqa: E402

if IS_INTERPRETED:
    # The packages choose their tiles and grids by the card, so they are told of the virtual GPU's A100.
    fla.utils.custom_device_ctx = lambda index: nullcontext()
    fla.utils.get_all_max_shared_mem = lambda: [166_912]
    fla.utils.get_multiprocessor_count = lambda index=0: 108
    fla.utils.check_shared_mem.cache_clear()
    torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=108)

from fla import ops  # noqa: E402
from fla.modules import convolution, fused_norm_gate  # noqa: E402
from liger_kernel import ops as liger  # noqa: E402


def looked_up_late(name):
    return lambda *args: getattr(tl, name)(*args)


if IS_INTERPRETED:
    # The interpreter replaces the functions of `tl` at each launch. It misses other names for them, and libdevice.
    for module in [module for name, module in sys.modules.items() if name.startswith(("fla.", "liger_kernel.ops."))]:
        for name in ("exp", "exp2", "log", "log2", "rsqrt"):
            if getattr(vars(module).get(name), "__module__", "").startswith("triton.language"):
                setattr(module, name, looked_up_late(name))


def random(*shape):
    # The interpreter has no bfloat16.
    return torch.randn(shape, dtype=torch.float16, device=DEVICE)


def linear_attention(tokens):
    q, k, v = (F.normalize(random(1, tokens, 4, 128), dim=-1) for _ in range(3))
    return q, k, v, -random(1, tokens, 4).float().sigmoid(), random(1, tokens, 4).sigmoid()


def recurrent(q, k, v, g, beta):
    return ops.fused_recurrent_gated_delta_rule(q, k, v, g=g, beta=beta)[0].detach()


def rope(q, k):
    angles = random(1, 2048, 128)
    return liger.LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), angles.cos(), angles.sin())


def cross_entropy(logits):
    return liger.LigerCrossEntropyFunction.apply(logits, torch.arange(len(logits), device=DEVICE), None)


# Each has its function, and what makes its arguments.
OPERATORS = {
    "fla chunked gated delta rule": (ops.chunk_gated_delta_rule, lambda: linear_attention(1024)),
    "fla recurrent gated delta rule": (recurrent, lambda: linear_attention(256)),
    "fla chunked simple GLA": (ops.chunk_simple_gla, lambda: linear_attention(2048)[:4]),
    "fla attention": (ops.parallel_attn, lambda: linear_attention(1024)[:3]),
    "fla causal convolution": (
        lambda x, weight: convolution.causal_conv1d(x, weight, activation="silu"),
        lambda: (random(1, 2048, 1024), random(1024, 4)),
    ),
    "fla gated RMS norm": (
        lambda x, gate, weight: fused_norm_gate.rms_norm_gated(x, gate, weight, None),
        lambda: (random(2048, 16, 128), random(2048, 16, 128), random(128)),
    ),
    "Liger RMS norm": (
        lambda x, weight: liger.LigerRMSNormFunction.apply(x, weight, 1e-6),
        lambda: (random(2048, 4096), random(4096)),
    ),
    "Liger layer norm": (
        lambda x, weight, bias: liger.LigerLayerNormFunction.apply(x, weight, bias, 1e-6),
        lambda: (random(2048, 4096), random(4096), random(4096)),
    ),
    "Liger SwiGLU": (liger.LigerSiLUMulFunction.apply, lambda: (random(1024, 11_008), random(1024, 11_008))),
    "Liger RoPE": (rope, lambda: (random(1, 2048, 32, 128), random(1, 2048, 8, 128))),
    "Liger cross entropy": (cross_entropy, lambda: (random(512, 32_000),)),
}


def cpu_seconds():
    """With those of ptxas."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(function, inputs):
    # Some operators write over their inputs and their gradients.
    arguments = [tensor.clone().requires_grad_() for tensor in inputs]
    started = cpu_seconds()
    result = function(*arguments)
    outputs = result if isinstance(result, tuple) else (result,)
    if outputs := [output for output in outputs if output is not None and output.requires_grad]:
        torch.autograd.grad(outputs, arguments, [torch.ones_like(output) for output in outputs])
    return cpu_seconds() - started


def cost_of_races(function, inputs):
    from _lab_guest.executors.triton import footprints, launch

    with_search = seconds(function, inputs)
    with patch.object(launch, "races_for", lambda *args: None), patch.object(footprints.Footprints, "add", nothing):
        return with_search / seconds(function, inputs)


def nothing(*args):
    pass


words, times, first_calls, costs = json.loads(os.environ.get("OPERATORS", "[]")), {}, {}, {}
for current, (function, make_inputs) in OPERATORS.items():
    if words and not any(word in current for word in words):
        continue
    inputs = make_inputs()
    if IS_INTERPRETED:
        # It compiles nothing, so its first call is as fast as any.
        times[current] = seconds(function, inputs)
    else:
        first_calls[current] = seconds(function, inputs)
        times[current] = statistics.median(seconds(function, inputs) for _ in range(3))
    if "COST_OF_RACES" in os.environ:
        costs[current] = statistics.median(cost_of_races(function, inputs) for _ in range(5))
figures = {"seconds": times, "first": first_calls, "cost_of_races": costs}
print(json.dumps({"python": sys.executable, "winners": winners, **figures}))
