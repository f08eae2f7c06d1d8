"""The selective scan in float32: `state = exp(delta * A) * state + delta * B * u`, and `out = C . state + D * u`.

The package's own reference keeps no states for each chunk and has no backward pass, and autograd is off here.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ...reporting import unsupported

CHUNK = 2048
"""The kernel saves its state after each run of this many positions."""
# States held at once (64 MB).
_BLOCK_ELEMENTS = 1 << 24


class _Scan:
    """Some channels of one group. Its tensors are (positions, batch, channels, states), or broadcast to that."""

    def __init__(self, rows: slice, u: Tensor, steps: Tensor, A: Tensor, B: Tensor, C: Tensor) -> None:
        self.rows, self._channels = rows, u.shape[1]
        self.u, self.steps, self.A = self.by_position(u), self.by_position(steps), A[rows]
        self.B, self.C = self.part_of(B).float(), self.part_of(C).float()
        self.decays = (self.steps * self.A).exp()
        self.states = self.steps * self.u * self.B
        each_state = self.states.unbind()
        for earlier, state, decay in zip(each_state, each_state[1:], self.decays[1:]):
            state.addcmul_(earlier, decay)

    def by_position(self, tensor: Tensor) -> Tensor:
        return tensor[:, self.rows].permute(2, 0, 1)[..., None].float().contiguous()

    def part_of(self, matrix: Tensor) -> Tensor:
        """B and C are (channels, states), or else (batch, groups, states, positions)."""
        if matrix.dim() == 2:
            return matrix[self.rows]
        return matrix[:, self.rows.start * matrix.shape[1] // self._channels].permute(2, 0, 1)[:, :, None]

    def add_to(self, gradient: Tensor, terms: Tensor) -> None:
        part = self.part_of(gradient)
        part += terms.sum_to_size(part.shape)


def forward(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, softplus: bool, out: Tensor, x: Tensor, out_z: Tensor | None = None,
) -> None:  # fmt: skip
    sums = torch.zeros(u.shape) if D is None else u.float() * D[:, None]
    ends = [min(start + CHUNK, u.shape[2]) - 1 for start in range(0, u.shape[2], CHUNK)]
    for scan in _scans(u, _steps(delta, delta_bias, softplus), A, B, C):
        sums[:, scan.rows] += _summed(scan.states * scan.C)
        x[:, scan.rows, :, 0::2] = (scan.steps.cumsum(0)[ends] * scan.A).exp().permute(1, 2, 0, 3)
        x[:, scan.rows, :, 1::2] = scan.states[ends].permute(1, 2, 0, 3)
    out.copy_(sums)
    if z is not None and out_z is not None:
        out_z.copy_(sums * functional.silu(z.float()))


def backward(
    u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor | None, z: Tensor | None,
    delta_bias: Tensor | None, softplus: bool, dout: Tensor, out: Tensor, du: Tensor, ddelta: Tensor, dA: Tensor,
    dB: Tensor, dC: Tensor, dD: Tensor, ddelta_bias: Tensor, dz: Tensor | None = None, out_z: Tensor | None = None,
) -> None:  # fmt: skip
    dsums = dout.float()
    if z is not None and dz is not None:
        gate = functional.silu(z.float())
        dz.copy_(torch.ops.aten.silu_backward(dsums * out, z.float()))
        dsums = dsums * gate
        if out_z is not None:
            out_z.copy_(out * gate)
    dinputs, dsteps = torch.zeros(u.shape) if D is None else dsums * D[:, None], torch.zeros(u.shape)
    for scan in _scans(u, _steps(delta, delta_bias, softplus), A, B, C):
        dstates = scan.by_position(dsums) * scan.C
        each_dstate = dstates.unbind()
        for later, dstate, decay in reversed(list(zip(each_dstate[1:], each_dstate, scan.decays[1:]))):
            dstate.addcmul_(later, decay)
        dexponents = dstates * (scan.states - scan.steps * scan.u * scan.B)
        dinputs[:, scan.rows] += _summed(dstates * scan.steps * scan.B)
        dsteps[:, scan.rows] = _summed(dexponents * scan.A + dstates * scan.u * scan.B)
        scan.add_to(dA, dexponents * scan.steps)
        scan.add_to(dB, dstates * scan.steps * scan.u)
        scan.add_to(dC, scan.by_position(dsums) * scan.states)
    if softplus:
        dsteps *= _steps(delta, delta_bias, softplus=False).sigmoid()
    du.copy_(dinputs)
    ddelta.copy_(dsteps)
    if D is not None:
        dD += (dsums * u).sum((0, 2))
    if delta_bias is not None:
        ddelta_bias += dsteps.sum((0, 2))


def _steps(delta: Tensor, delta_bias: Tensor | None, softplus: bool) -> Tensor:
    steps = delta.float() if delta_bias is None else delta + delta_bias[:, None]
    return functional.softplus(steps) if softplus else steps


def _scans(u: Tensor, steps: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Iterator[_Scan]:
    if A.is_complex():
        unsupported("the mamba-ssm checker cannot compute a selective scan whose A is complex")
    batch, channels, positions = u.shape
    in_a_group = channels // (B.shape[1] if B.dim() > 2 else 1)
    at_once = max(1, _BLOCK_ELEMENTS // max(1, batch * positions * A.shape[1]))
    for first in range(0, channels, in_a_group):
        for start in range(first, first + in_a_group, at_once):
            yield _Scan(slice(start, min(start + at_once, first + in_a_group)), u, steps, A, B, C)


def _summed(terms: Tensor) -> Tensor:
    """Over the states, as (batch, channels, positions)."""
    return terms.sum(3).permute(1, 2, 0)
