"""The reductions of torch.distributed, computed by each rank from the parts that it has received."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from ..device.host import CPU
from ..internals.process_groups import group_of_one, work_in
from ..reporting import unsupported

_COMBINE = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}

# What each reduction makes of 6 and 3.
_KNOWN_BY_RESULT = {9: "SUM", 18: "PRODUCT", 3: "MIN", 6: "MAX", 2: "BAND", 7: "BOR", 5: "BXOR"}
_group_of_one = cache(group_of_one)


def name_of(reduce_op: Any) -> str:
    """`reduce_op` is the opaque object that a `c10d` operator gets."""
    name: str = ReduceOp.RedOpType(reduce_op.op()).name if hasattr(reduce_op, "op") else _name_by_trying(reduce_op)
    if name not in _COMBINE:
        unsupported(f"the virtual GPU does not support a collective with ReduceOp.{name}")
    return name


def combine(name: str, parts: Sequence[Tensor]) -> Tensor:
    if parts[0].is_floating_point() and parts[0].element_size() < 4:
        parts = [part.float() for part in parts]
    total = reduce(_COMBINE[name], parts)
    return total / len(parts) if name == "AVG" else total


def _name_by_trying(reduce_op: Any) -> str:
    """Older releases of torch do not tell Python which reduction it is, so gloo is asked to apply it."""
    numbers = [torch.tensor([6], device=CPU), torch.tensor([3], device=CPU)]
    try:
        _, work = torch.ops.c10d.allreduce_(numbers, _group_of_one().boxed(), reduce_op, None, timeout=-1)
        work_in(work).wait()
    except RuntimeError as error:
        if "can't be cast" in str(error):
            # It tried to divide the integers.
            return "AVG"
        refused = re.search(r"ReduceOp\.(\w+)", str(error))
        return refused[1] if refused else "UNKNOWN"
    return _KNOWN_BY_RESULT[int(numbers[0])]
