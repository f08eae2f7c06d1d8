"""Times DeepSpeed's Adam and causal-conv1d from their source against torch on the CPU, as `cuda_kernels.py` does."""

import json

import torch
from causal_conv1d.causal_conv1d_interface import causal_conv1d_fn, causal_conv1d_ref
from cuda_timing import fastest
from deepspeed.ops.adam import FusedAdam

torch.set_num_threads(1)


def step_of(optimizer, device):
    parameter = torch.randn(4_000_000, device=device, requires_grad=True)
    parameter.grad = torch.randn_like(parameter)
    return optimizer([parameter], weight_decay=0.1).step


times = fastest(step_of(FusedAdam, "cuda"))[0], fastest(step_of(torch.optim.AdamW, "cpu"))[0]
print(json.dumps(["DeepSpeed's Adam", *times]))
for name, x in (("", torch.randn(2, 1024, 2048)), (", channels last", torch.randn(2, 2048, 1024).transpose(1, 2))):
    given = x, torch.randn(1024, 4), torch.randn(1024)
    ours, result = fastest(causal_conv1d_fn, *(each.cuda() for each in given), activation="silu")
    theirs, expected = fastest(causal_conv1d_ref, *given, activation="silu")
    torch.testing.assert_close(result.cpu(), expected)
    print(json.dumps([f"causal-conv1d{name}", ours, theirs]))
