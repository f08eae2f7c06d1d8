"""Blockwise quantisation: each number is the nearest entry of a table, times its block's largest magnitude."""

from __future__ import annotations

import torch
from torch import Tensor

from ...device.marks import marks_of, origin_of_marks, set_marks
from ...internals.torch_names import on_host

_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
# NormalFloat's values are from Dettmers et al., "QLoRA" (2023).
FOUR_BITS = {
    "fp4": (*_FP4, *(-value for value in _FP4)),
    "nf4": (
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
        -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
        0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
    ),
}  # fmt: skip


def table_of(four_bits: str) -> Tensor:
    return torch.tensor(FOUR_BITS[four_bits], dtype=torch.float32)


def encode(values: Tensor, table: Tensor, block_size: int) -> tuple[Tensor, Tensor]:
    """One code for each number, and each block's largest magnitude."""
    blocks = _in_blocks(values.float(), block_size)
    absmax = blocks.abs().amax(1)
    scaled = (blocks * absmax.reciprocal()[:, None]).nan_to_num(0).flatten()[: len(values)]
    ordered, codes = table.sort(stable=True)
    places = torch.bucketize(scaled, (ordered[1:] + ordered[:-1]) / 2, out_int32=True)
    return look_up(codes.to(torch.uint8), places), absmax


def decode(codes: Tensor, table: Tensor, absmax: Tensor, block_size: int) -> Tensor:
    return (_in_blocks(look_up(table, codes), block_size) * absmax[:, None]).flatten()[: len(codes)]


def pack(codes: Tensor) -> Tensor:
    pairs = _in_blocks(codes, 2)
    return pairs[:, 0] << 4 | pairs[:, 1]


def unpack(packed: Tensor, elements: int) -> Tensor:
    return torch.stack((packed >> 4, packed & 15), 1).flatten()[:elements]


def look_up(table: Tensor, codes: Tensor) -> Tensor:
    """Every code lies within its table, so an uninitialised one is no fault: it only marks its entry."""
    with on_host():
        entries = table.index_select(0, codes.int().clamp_(0, len(table) - 1))
        if origin := origin_of_marks(codes):
            set_marks(entries, marks_of(codes), origin._replace(is_computed=True))
    return entries


def _in_blocks(values: Tensor, block_size: int) -> Tensor:
    if missing := -len(values) % block_size:
        values = torch.cat((values, values.new_zeros(missing)))
    return values.view(-1, block_size)
