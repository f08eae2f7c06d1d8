"""Captured calls, written by hand."""

import itertools
import math

from lab.guest.protocol.calls import Argument, Call, Constant, Imported, Tensor
from lab.search.shrink.recipe import Recipe

_identities = itertools.count()


def tensor(*shape, values=None, dtype=None):
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    dtype = dtype or ("torch.float32" if values is None else "torch.int64")
    bounds = values and [min(values), max(values)]
    return Tensor(list(shape), strides, 0, math.prod(shape), dtype, "cuda", False, next(_identities), values, bounds)


def arguments(*, optional=(), **values):
    described = {
        name: value if hasattr(value, "__dataclass_fields__") else Constant(value) for name, value in values.items()
    }
    return [Argument(name, value, False, name in optional) for name, value in described.items()]


def recipe(target=None, *, grid=None, optional=(), **values):
    given = arguments(optional=optional, **values)
    call = Call(0, "work", "function", target or Imported("kernels", "work"), None, given, grid, True, None, False)
    return Recipe.of(call, [], {})
