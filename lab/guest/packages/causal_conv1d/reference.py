"""A causal convolution of each channel, in float32. The backward pass is written out, as autograd is off here."""

from __future__ import annotations

import torch
from torch import Tensor


class _Convolution:
    """`history` is x after its initial states. Tap `k` of a position is the entry `k` places on in the history."""

    def __init__(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None
    ) -> None:
        self.weight, self.positions, width = weight.float(), x.shape[-1], weight.shape[1]
        before = x.new_zeros(*x.shape[:-1], width - 1) if initial_states is None else initial_states
        self.history = torch.cat((before, x), -1).float()
        self._seq_idx = seq_idx
        if seq_idx is not None:
            # The initial states belong to the first sequence.
            self._history_idx = torch.cat((seq_idx[:, :1].expand(-1, width - 1), seq_idx), -1)
        self.sums = sum(self.tap(k) * self.weight[:, k, None] for k in range(width))
        if bias is not None:
            self.sums = self.sums + bias.float()[:, None]

    def tap(self, k: int) -> Tensor:
        return self.within_sequences(self.history[..., k : k + self.positions], k)

    def within_sequences(self, values: Tensor, k: int) -> Tensor:
        if self._seq_idx is None:
            return values
        return torch.where((self._history_idx[:, k : k + self.positions] == self._seq_idx)[:, None], values, 0)


def forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None,
    out: Tensor, final_states: Tensor | None, silu: bool, skips_padding: bool,
) -> None:  # fmt: skip
    convolution = _Convolution(x, weight, bias, seq_idx, initial_states)
    out.copy_(_without_padding(_activated(convolution.sums, silu), seq_idx, skips_padding))
    if final_states is not None:
        final_states.copy_(convolution.history[..., x.shape[2] :])


def backward(
    x: Tensor, weight: Tensor, bias: Tensor | None, seq_idx: Tensor | None, initial_states: Tensor | None,
    dout: Tensor, dfinal_states: Tensor | None, dx: Tensor, dweight: Tensor, dbias: Tensor | None,
    dinitial_states: Tensor | None, silu: bool, skips_padding: bool,
) -> None:  # fmt: skip
    """Like the kernel, this adds to `dweight` and `dbias`."""
    convolution, positions, width = _Convolution(x, weight, bias, seq_idx, initial_states), x.shape[2], weight.shape[1]
    dsums = torch.ops.aten.silu_backward(dout.float(), convolution.sums) if silu else dout.float()
    dsums = _without_padding(dsums, seq_idx, skips_padding)
    dhistory = torch.zeros_like(convolution.history)
    for k in range(width):
        dweight[:, k] += (dsums * convolution.tap(k)).sum((0, 2))
        dhistory[..., k : k + positions] += convolution.within_sequences(dsums, k) * convolution.weight[:, k, None]
    if dfinal_states is not None:
        dhistory[..., positions:] += dfinal_states
    dx.copy_(dhistory[..., width - 1 :])
    if dbias is not None:
        dbias += dsums.sum((0, 2))
    if dinitial_states is not None:
        dinitial_states.copy_(dhistory[..., : width - 1])


def advance(x: Tensor, state: Tensor, weight: Tensor, bias: Tensor | None, silu: bool, seen: int | None) -> Tensor:
    """One sequence's output. Its state is shifted, or is a ring into which `seen` positions have gone so far."""
    length, width = state.shape[1], weight.shape[1]
    in_order = state if seen is None else state.roll(-seen, 1)
    sums = _Convolution(x, weight, bias, None, in_order[:, length - (width - 1) :]).sums
    latest = torch.cat((in_order, x), 1)[:, -length:]
    state.copy_(latest if seen is None else latest.roll(seen + x.shape[1], 1))
    return _activated(sums, silu)


def _activated(sums: Tensor, silu: bool) -> Tensor:
    return torch.nn.functional.silu(sums) if silu else sums


def _without_padding(values: Tensor, seq_idx: Tensor | None, skips_padding: bool) -> Tensor:
    return torch.where(seq_idx[:, None] < 0, 0, values) if skips_padding and seq_idx is not None else values
