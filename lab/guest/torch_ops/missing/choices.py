"""Makes up legal indices for the operators that choose among floats without values, as routing and sampling do.

The indices depend only on the shapes, so a layer that is recomputed for its backward pass is routed as it was before.
"""

from __future__ import annotations

import torch

from ...device.host import CPU, quick_alias
from ...device.tensors import has_values, is_whole, known_allocation_of
from ...internals.torch_names import has_memory
from ...protocol import IndicesMadeUp
from ...protocol.settings import Settings
from ...reporting import send_once_per_test
from ...settings import SETTINGS
from .. import traits
from ..schemas import Call, Schema
from .stand_ins import caller

_MOST_EXPERTS = 4096
_MOST_INDICES = 1 << 26


def indices_among(schema: Schema, outputs: list[torch.Tensor]) -> torch.Tensor | None:
    """The output that gets made-up values, if there is one."""
    # Without a `dim`, some of these return only a value.
    is_choosing = schema.base in traits.CHOOSING and (len(outputs) == 2 or schema.base in traits.ONLY_CHOOSING)
    return outputs[-1] if is_choosing and 0 < outputs[-1].numel() <= _MOST_INDICES else None


def may_mask(schema: Schema, call: Call) -> bool:
    """Whether it puts known values among the missing ones, or passes such a mixture on. A matrix product ends that."""
    if schema.base in traits.PRODUCTS:
        return False
    is_partial = not all(is_whole(tensor) for tensor in schema.written(call)[:1] if has_memory(tensor))
    return is_partial or any(map(_may_be_masked, schema.read(call)))


def _may_be_masked(tensor: torch.Tensor) -> bool:
    allocation = known_allocation_of(tensor)
    return tensor.numel() > 1 if allocation is None or allocation.has_values else allocation.may_be_masked


def make_up(schema: Schema, call: Call, indices: torch.Tensor) -> None:
    named = schema.named(call)
    scores = next(named[name] for name in ("sorted_sequence", "boundaries", "self") if name in named)
    dim = named.get("dim", traits.CHOOSING[schema.base])
    choices = max(1, scores.numel() if dim is None or not scores.dim() else scores.size(dim))
    rows = quick_alias(indices)
    rows = rows.movedim(dim, -1) if schema.base in traits.CHOOSING_SEVERAL and rows.dim() else rows[..., None]
    may_be_masked = not has_values(scores) and _may_be_masked(scores)
    make_up_rows(rows, choices, schema.base, is_sampling=schema.base == "multinomial", may_be_masked=may_be_masked)


def make_up_rows(
    rows: torch.Tensor, choices: int, operator: str, *, is_sampling: bool = False, may_be_masked: bool = False
) -> None:
    """Each row gets consecutive choices. They start at a random one, or if routing is skewed, all rows get the last."""
    count, shape = rows.size(-1), (*rows.shape[:-1], 1)
    is_routing = choices <= _MOST_EXPERTS and not is_sampling
    if may_be_masked and SETTINGS.stand_in != Settings.stand_in:
        # The lab is trying whether a finding comes from a choice that the script has ruled out.
        first = torch.full(shape, 0 if SETTINGS.stand_in < Settings.stand_in else choices - count, device=CPU)
    elif is_routing and SETTINGS.has_skewed_routing:
        first = torch.full(shape, choices - count, device=CPU)
    else:
        # A vocabulary has its special tokens at its start and its end, and unused rows at its end.
        low, high = (0, choices) if choices <= _MOST_EXPERTS else (choices // 8, choices // 4)
        first = torch.randint(low, high, shape, generator=torch.Generator(CPU).manual_seed(0), device=CPU)
    rows.copy_((first + torch.arange(count, device=CPU)) % choices)
    send_once_per_test(IndicesMadeUp(operator, caller(), is_routing, may_be_masked))
