"""The fused LSTM and GRU cells, which torch's recurrent layers use on CUDA without cuDNN.

The last result of each forward kernel is a workspace, which only its backward kernel reads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    admit, keep, candidate, emit = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    admit, keep, candidate, emit = admit.sigmoid(), keep.sigmoid(), candidate.tanh(), emit.sigmoid()
    new_cell = keep * cell + admit * candidate
    return emit * new_cell.tanh(), new_cell, torch.cat([admit, keep, candidate, emit], 1)


def _lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    if grad_hidden is None and grad_cell is None:
        return None, None, None
    if grad_hidden is None:
        grad_hidden = torch.zeros_like(cell)
    admit, keep, candidate, emit = workspace.chunk(4, 1)
    squashed = new_cell.tanh()
    grad_new_cell = _biased(grad_hidden * emit * (1 - squashed.square()), grad_cell)
    grad_gates = torch.cat(
        [
            grad_new_cell * candidate * admit * (1 - admit),
            grad_new_cell * cell * keep * (1 - keep),
            grad_new_cell * admit * (1 - candidate.square()),
            grad_hidden * squashed * emit * (1 - emit),
        ],
        1,
    )
    return grad_gates, grad_new_cell * keep, grad_gates.sum(0) if has_bias else None


def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_reset, input_keep, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (input_reset + hidden_reset).sigmoid(), (input_keep + hidden_keep).sigmoid()
    candidate = (input_new + reset * hidden_new).tanh()
    return candidate + keep * (hidden - candidate), torch.cat([reset, keep, candidate, hidden, hidden_new], 1)


def _gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, candidate, hidden, hidden_new = workspace.chunk(5, 1)
    grad_new = grad * (1 - keep) * (1 - candidate.square())
    grad_keep = grad * (hidden - candidate) * keep * (1 - keep)
    grad_reset = grad_new * hidden_new * reset * (1 - reset)
    grad_from_input = torch.cat([grad_reset, grad_keep, grad_new], 1)
    grad_from_hidden = torch.cat([grad_reset, grad_keep, grad_new * reset], 1)
    grad_biases = (grad_from_input.sum(0), grad_from_hidden.sum(0)) if has_bias else (None, None)
    return grad_from_input, grad_from_hidden, grad * keep, *grad_biases


KERNELS: dict[str, Callable[..., Any]] = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
}
IN_FLOAT32 = set(KERNELS)
