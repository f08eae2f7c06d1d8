"""The operations that compute each lane from the same lane of their operands.

For each, a builder takes the operation and returns the function that computes its result.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import formats, integers, libdevice, ptx
from .faults import Unspecified, UnsupportedKernel
from .formats import bits_of, rounded
from .integers import Array, Integers
from .mlir import Operation

Compute = Callable[..., Any]
Builder = Callable[[Operation], Compute]


def _high_half(a: Integers, b: Integers, bits: int) -> Integers:
    left, right = (integers.unsigned(value, bits).astype(np.uint64 if bits < 64 else object) for value in (a, b))
    return integers.wrapped((left * right >> bits).astype(np.uint64), bits)


def _without_sign(function: Callable[[Array, Array], Array]) -> Compute:
    return lambda a, b, bits: integers.wrapped(function(integers.unsigned(a, bits), integers.unsigned(b, bits)), bits)


_ON_INTEGERS: dict[str, Compute] = {
    "arith.addi": integers.add,
    "arith.subi": integers.subtract,
    "arith.muli": integers.multiply,
    "arith.divsi": integers.divide,
    "arith.remsi": integers.remainder,
    "arith.minsi": integers.minimum,
    "arith.maxsi": integers.maximum,
    "arith.shli": integers.shift_left,
    "arith.shrsi": lambda a, b, bits: Integers.of(a.array() >> b.array()),
    "arith.andi": partial(integers.bitwise, np.bitwise_and),
    "arith.ori": partial(integers.bitwise, np.bitwise_or),
    "arith.xori": partial(integers.bitwise, np.bitwise_xor),
    "arith.divui": _without_sign(np.floor_divide),
    "arith.remui": _without_sign(np.remainder),
    "arith.minui": _without_sign(np.minimum),
    "arith.maxui": _without_sign(np.maximum),
    "arith.shrui": _without_sign(np.right_shift),
    "arith.ceildivsi": lambda a, b, bits: integers.wrapped(-(-a.array() // b.array()), bits),
    "arith.floordivsi": lambda a, b, bits: integers.wrapped(a.array() // b.array(), bits),
    "math.absi": lambda a, bits: integers.wrapped(np.abs(a.array()), bits),
    "tt.mulhiui": _high_half,
}


def _both(a: Array, b: Array) -> Array:
    if a.size == 1:
        return b if a.item() else a
    return _both(b, a) if b.size == 1 else a & b


_ON_BOOLEANS: dict[str, Compute] = {
    **dict.fromkeys(("arith.andi", "arith.muli", "arith.minui", "arith.maxsi"), _both),
    **dict.fromkeys(("arith.ori", "arith.maxui", "arith.minsi"), np.logical_or),
    **dict.fromkeys(("arith.xori", "arith.addi", "arith.subi"), np.logical_xor),
}

ON_FLOATS: dict[str, Compute] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "tt.precise_divf": np.divide,
    "tt.precise_sqrt": np.sqrt,
    "math.absf": np.abs,
    "math.powf": np.power,
    **{
        f"math.{name}": libdevice.FUNCTIONS[name]
        for name in ("ceil", "cos", "erf", "exp", "exp2", "floor", "fma", "log", "log2", "rsqrt", "sin", "sqrt", "tanh")
    },
}


def _on_integers(operation: Operation) -> Compute:
    element = operation.results[0].type.element
    function, bits = _ON_INTEGERS[operation.name], bits_of(element)
    if element != "i1":
        divides = re.search("div|rem", operation.name)
        return partial(_divided, function, bits) if divides else partial(function, bits=bits)
    if operation.name in _ON_BOOLEANS:
        return _ON_BOOLEANS[operation.name]
    return lambda *flags: function(*map(Integers.of, flags), bits).array() & 1 != 0


def _divided(function: Compute, bits: int, a: Integers, b: Integers) -> Any:
    """A card does not trap on a division by zero."""
    result = function(a, b, bits)
    if b.low <= 0 <= b.high and (by_zero := b.array() == 0).any():
        raise Unspecified(result, by_zero, "a division by zero")
    return result


def _on_floats(operation: Operation) -> Compute:
    function, element = ON_FLOATS[operation.name], operation.results[0].type.element
    return function if element in ("f32", "f64") else lambda *arrays: rounded(function(*arrays), element)


def _constant(operation: Operation) -> Compute:
    shape, element = operation.results[0].type
    text = operation.attributes["value"].partition(" : ")[0].removeprefix("dense<").removesuffix(">")
    if text[0] in '["':
        raise UnsupportedKernel("uses `arith.constant` with a table of values, which the checker does not know")
    if text.startswith("0x"):
        bits = formats.constant(int(text, 16), f"i{bits_of(element)}", len(shape))
        value = formats.decoded(formats.encoded(bits, element), element)
    else:
        number = text == "true" if text in ("true", "false") else int(text) if element[0] == "i" else float(text)
        value = formats.constant(number, element, len(shape))
    return lambda: value


def _any_value(operation: Operation) -> Compute:
    """The compiler gives this to a variable that is assigned before it is read."""
    shape, element = operation.results[0].type
    return lambda: formats.constant(0, element, len(shape))


def _add_to_pointer(operation: Operation) -> Compute:
    result = operation.results[0].type
    size = Integers.uniform(bits_of(result.pointee) // 8, len(result.shape))
    if operation.operands[1].type.element == "i1":
        return lambda pointer, flag: integers.add(pointer, integers.multiply(_signed(flag), size, 64), 64)
    return lambda pointer, offset: integers.add(pointer, integers.multiply(offset, size, 64), 64)


def _signed(flags: Array) -> Integers:
    """With a sign, the one bit of a boolean counts -1."""
    return Integers.of(-flags.astype(np.int8))


PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge", "lt", "le", "gt", "ge")
"""By MLIR's numbers for them. The last four have no sign."""


def _compare_integers(operation: Operation) -> Compute:
    predicate, element = operation.number("predicate"), operation.operands[0].type.element
    how = PREDICATES[predicate]
    is_signed, bits = predicate < 6, bits_of(element)
    if element == "i1":
        widened = _signed if is_signed else Integers.of
        return lambda a, b: integers.compare(how, widened(a), widened(b))
    if is_signed:
        return partial(integers.compare, how)
    return lambda a, b: integers.COMPARISONS[how](integers.unsigned(a, bits), integers.unsigned(b, bits))


_ORDERED: tuple[Compute, ...] = (
    lambda a, b: np.zeros_like(a, bool),
    *(np.equal, np.greater, np.greater_equal, np.less, np.less_equal),
    lambda a, b: (a < b) | (a > b),
    lambda a, b: ~(np.isnan(a) | np.isnan(b)),
)


def _compare_floats(operation: Operation) -> Compute:
    predicate = operation.number("predicate")
    if predicate < len(_ORDERED):
        return _ORDERED[predicate]
    # Each of the others is true for a NaN, and so the opposite of an ordered one.
    opposite = _ORDERED[(6, 5, 4, 3, 2, 1, 7, 0)[predicate - len(_ORDERED)]]
    return lambda a, b: ~opposite(a, b)


def select(condition: Array, a: Any, b: Any) -> Any:
    if condition.size == 1:
        return a if condition.item() else b
    condition = condition.reshape(condition.shape + (1,) * (_axes_of(a) - condition.ndim))
    return integers.select(condition, a, b) if type(a) is Integers else np.where(condition, a, b)


def _axes_of(value: Any) -> int:
    return int(value.rank + 1 if type(value) is Integers else value.ndim)


def _clamp(operation: Operation) -> Compute:
    smaller, larger = (np.minimum, np.maximum) if operation.number("propagateNan") else (np.fmin, np.fmax)
    return lambda value, low, high: smaller(larger(value, low), high)


def _cast_integer(operation: Operation) -> Compute:
    source, target = operation.operands[0].type.element, operation.results[0].type.element
    is_signed = operation.name == "arith.extsi"
    if source == "i1":
        return _signed if is_signed else Integers.of
    if target == "i1":
        return lambda value: value.array() & 1 != 0
    if bits_of(target) < bits_of(source):
        return partial(integers.truncated, bits=bits_of(target))
    if is_signed or bits_of(source) == 64:
        return lambda value: value
    return partial(integers.zero_extended, bits=bits_of(source))


def _to_float(operation: Operation) -> Compute:
    source, target = operation.operands[0].type.element, operation.results[0].type.element
    if operation.name == "arith.extf" and target != "f64":
        return lambda array: array
    if operation.attributes.get("rounding", "").startswith("0"):
        return partial(formats.rounded_towards_zero, element=target)
    if operation.name == "arith.sitofp":
        return lambda value: rounded((_signed(value) if source == "i1" else value).array(), target)
    if operation.name == "arith.uitofp" and source != "i1":
        return lambda value: rounded(integers.unsigned(value, bits_of(source)), target)
    return partial(rounded, element=target)


def _from_float(operation: Operation) -> Compute:
    target = operation.results[0].type.element
    if target == "i1":
        return lambda array: np.trunc(array) != 0
    return partial(formats.saturated, bits=bits_of(target), is_signed=operation.name == "arith.fptosi")


def _bitcast(operation: Operation) -> Compute:
    source, target = operation.operands[0].type, operation.results[0].type
    if not source.is_float and not target.is_float:
        return lambda value: value
    return lambda value: formats.decoded(formats.encoded(value, source.element), target.element)


BUILDERS: dict[str, Builder] = {
    **dict.fromkeys(_ON_INTEGERS, _on_integers),
    **dict.fromkeys(ON_FLOATS, _on_floats),
    **dict.fromkeys(("arith.extsi", "arith.extui", "arith.trunci", "tt.ptr_to_int", "tt.int_to_ptr"), _cast_integer),
    **dict.fromkeys(("arith.extf", "arith.truncf", "arith.sitofp", "arith.uitofp", "tt.fp_to_fp"), _to_float),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _from_float),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast"), _bitcast),
    **dict.fromkeys(("ub.poison", "llvm.mlir.undef"), _any_value),
    "arith.constant": _constant,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "arith.select": lambda operation: select,
    "tt.addptr": _add_to_pointer,
    "tt.clampf": _clamp,
    "tt.extern_elementwise": libdevice.build,
    "tt.elementwise_inline_asm": ptx.build,
}
