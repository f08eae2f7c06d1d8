"""torch's 4-bit weights, which torchao and gpt-fast use. A card packs them in the order that its tensor cores read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# A tile has 8 rows and 16 columns. Each of a warp's 32 threads holds 8 numbers of two tiles in one word.
_ROWS, _COLUMNS = 8, 16
# From [row tile, row, outer tile, pair of tiles, quarter of the pair, thread of the row, even or odd column]
# to [row tile, outer tile, row, thread of the row, pair of tiles, even or odd column, quarter of the pair].
_ORDER = (0, 2, 1, 5, 3, 6, 4)


def _pack(pairs: Tensor, inner_tiles: int) -> Tensor:
    """Each byte of `pairs` has two numbers, the first in its high half."""
    numbers = torch.stack([pairs >> 4, pairs & 15], -1).flatten(1)
    rows, columns = numbers.shape
    numbers = torch.nn.functional.pad(numbers, (0, -columns % (inner_tiles * _COLUMNS), 0, -rows % _ROWS))
    nibbles = numbers.view(len(numbers) // _ROWS, _ROWS, -1, inner_tiles // 2, 4, 4, 2).permute(_ORDER).contiguous()
    packed = nibbles[..., ::2] | nibbles[..., 1::2] << 4
    return packed.view(*packed.shape[:2], 32, -1).view(torch.int32)


def _product(x: Tensor, packed: Tensor, group_size: int, scales_and_zeros: Tensor) -> Tensor:
    pairs = packed.view(torch.uint8)
    nibbles = torch.stack([pairs & 15, pairs >> 4], -1).view(*packed.shape[:2], _ROWS, 4, -1, 2, 4)
    numbers = nibbles.permute(*map(_ORDER.index, range(len(_ORDER)))).reshape(len(packed) * _ROWS, -1, group_size)
    scales, zeros = scales_and_zeros.float().permute(2, 1, 0)[..., None]
    weights = ((numbers.float() - 8) * scales + zeros).to(x.dtype)
    return (x.float() @ weights.flatten(1).float().T).to(x.dtype)


KERNELS: dict[str, Callable[..., Any]] = {"_convert_weight_to_int4pack": _pack, "_weight_int4pack_mm": _product}
