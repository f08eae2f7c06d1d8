"""Operators in plain torch, and the comparison of a package's operator with one of them."""

import torch
import torch.nn.functional as F

errors = {}


def compare(name, operator, reference, *inputs, dtype=torch.float32):
    results = []
    for function, as_type in ((operator, dtype), (reference, torch.float32)):
        leaves = [tensor.to(dtype).to(as_type).clone().requires_grad_() for tensor in inputs]
        # Some operators write over their inputs.
        output = function(*[leaf.clone() for leaf in leaves])
        output = (output[0] if isinstance(output, tuple) else output).float()
        kept = output.detach().clone()
        if "forward" not in name:
            (output * torch.linspace(0.5, 1.5, output.numel()).view(output.shape)).sum().backward()
        results.append([kept, *(leaf.grad.float() for leaf in leaves if "forward" not in name)])
    each = [(got - wanted).norm() / wanted.norm() for got, wanted in zip(*results, strict=True)]
    errors[name] = torch.stack(each).max().item()


def recurrence(q, k, v, decay=None, beta=None):
    """Linear attention, token by token. With beta, the delta rule."""
    state, outputs = q.new_zeros(len(q), q.shape[2], q.shape[3], v.shape[3]), []
    for t in range(q.shape[1]):
        if decay is not None:
            state = state * decay[:, t].exp().reshape(*state.shape[:2], -1, 1)
        value = v[:, t]
        if beta is not None:
            value = (value - (k[:, t, :, :, None] * state).sum(2)) * beta[:, t, :, None]
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(2))
    return torch.stack(outputs, 1) / q.shape[3] ** 0.5


def in_two_sequences(*inputs):
    return torch.cat([recurrence(*[part[:, rows] for part in inputs]) for rows in (slice(5), slice(5, None))], 1)


def elementwise_recurrence(x, decay):
    states = [x[:, 0]]
    for t in range(1, x.shape[1]):
        states.append(states[-1] * decay[:, t].exp() + x[:, t])
    return torch.stack(states, 1)


def attention(*inputs):
    return F.scaled_dot_product_attention(*[part.transpose(1, 2) for part in inputs], is_causal=True).transpose(1, 2)


def rms_norm(x, weight):
    return F.rms_norm(x, x.shape[-1:], weight, 1e-6)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-6)


def swiglu(gate, x):
    return F.silu(gate) * x


def short_convolution(x, weight):
    return F.silu(F.conv1d(F.pad(x.mT, (3, 0)), weight[:, None], groups=len(weight))).mT
