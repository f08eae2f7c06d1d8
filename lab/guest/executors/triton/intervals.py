"""Interval arithmetic for a kernel's integers, pointers and booleans.

An interval holds every lane of a value in every program of a range, and each of its ends is an array with one entry
for each range. The ends are floats, so that NaN can stand for "not known", which includes a value that may have
wrapped. NaN spreads through arithmetic and passes no check.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from .integers import Array

# A float64 holds every integer up to here, and tells the quotient of two such from the next integer.
_EXACT = float(1 << 52)
_LARGEST_DIVISOR = 1 << 30


class Interval(NamedTuple):
    """`divisor` is a power of two that is known to divide the first lane."""

    low: Array
    high: Array
    divisor: int = 1

    @staticmethod
    def of(number: int) -> Interval:
        if abs(number) >= _EXACT:
            return UNKNOWN
        return Interval(np.float64(number), np.float64(number), math.gcd(number, _LARGEST_DIVISOR))


UNKNOWN = Interval(np.float64("nan"), np.float64("nan"))
EITHER = Interval(np.float64(0), np.float64(1))


def only_where(condition: Array, value: Interval) -> Interval:
    return Interval(np.where(condition, value.low, np.nan), np.where(condition, value.high, np.nan), value.divisor)


def fitted(value: Interval, bits: int) -> Interval:
    limit = min(float(1 << bits - 1), _EXACT)
    return only_where((value.low >= -limit) & (value.high < limit), value)


def any_of(bits: int) -> Interval:
    return Interval(np.float64(-(2 ** (bits - 1))), np.float64(2 ** (bits - 1) - 1))


def without_sign(value: Interval, bits: int) -> Interval:
    may_be_negative = value.low < 0
    high = np.where(may_be_negative, 2.0**bits - 1 if bits <= 32 else np.nan, value.high)
    return Interval(np.where(may_be_negative, 0.0, value.low), high, value.divisor)


def hull(a: Interval, b: Interval) -> Interval:
    return Interval(np.minimum(a.low, b.low), np.maximum(a.high, b.high), min(a.divisor, b.divisor))


def narrowed(value: Interval, limits: Interval) -> Interval:
    """An end of `limits` that is not known changes nothing."""
    low = np.where(limits.low > value.low, limits.low, value.low)
    return Interval(low, np.where(limits.high < value.high, limits.high, value.high), value.divisor)


def chosen(may_be_first: Array, may_be_second: Array, first: Interval, second: Interval) -> Interval:
    low, high, divisor = hull(first, second)
    low = np.where(may_be_second, np.where(may_be_first, low, second.low), first.low)
    return Interval(low, np.where(may_be_second, np.where(may_be_first, high, second.high), first.high), divisor)


def add(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high, min(a.divisor, b.divisor))


def subtract(a: Interval, b: Interval) -> Interval:
    return Interval(a.low - b.high, a.high - b.low, min(a.divisor, b.divisor))


def multiply(a: Interval, b: Interval) -> Interval:
    return _by_corners(np.multiply, a, b)._replace(divisor=min(a.divisor * b.divisor, _LARGEST_DIVISOR))


def _by_corners(function: Callable[[Array, Array], Array], a: Interval, b: Interval) -> Interval:
    corners = [function(left, right) for left in a[:2] for right in b[:2]]
    return Interval(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _divide(a: Interval, b: Interval) -> Interval:
    return only_where(b.low > 0, _by_corners(lambda left, right: np.trunc(left / right), a, b))


def _remainder(a: Interval, b: Interval) -> Interval:
    quotient = _divide(a, b)
    anywhere = Interval(np.maximum(np.minimum(a.low, 0), 1 - b.high), np.minimum(np.maximum(a.high, 0), b.high - 1))
    result = narrowed(anywhere, subtract(a, multiply(quotient, b)))
    return only_where(b.low > 0, result._replace(divisor=min(a.divisor, b.divisor)))


def _by_ends(function: Callable[[Array, Array], Array]) -> Callable[[Interval, Interval], Interval]:
    return lambda a, b: Interval(function(a.low, b.low), function(a.high, b.high), min(a.divisor, b.divisor))


def _power_of_two(exponent: Interval) -> Interval:
    return only_where((exponent.low >= 0) & (exponent.high < 31), Interval(2.0**exponent.low, 2.0**exponent.high))


def _bitwise_and(a: Interval, b: Interval) -> Interval:
    high = np.minimum(np.where(a.low < 0, np.inf, a.high), np.where(b.low < 0, np.inf, b.high))
    return Interval(0 * (a.low + b.low), high, max(a.divisor, b.divisor))


def _if_not_negative(function: Callable[..., Interval]) -> Callable[..., Interval]:
    """For an operation without a sign, which agrees with the one that has a sign on such operands."""
    return lambda *values: only_where(reduce(np.minimum, [each.low for each in values]) >= 0, function(*values))


def _shift_right(a: Interval, b: Interval) -> Interval:
    return _by_corners(lambda left, right: np.floor(left / right), a, _power_of_two(b))


ON_INTEGERS: dict[str, Callable[..., Interval]] = {
    "arith.addi": add,
    "arith.subi": subtract,
    "arith.muli": multiply,
    "arith.divsi": _divide,
    "arith.remsi": _remainder,
    "arith.minsi": _by_ends(np.minimum),
    "arith.maxsi": _by_ends(np.maximum),
    "arith.shli": lambda a, b: multiply(a, _power_of_two(b)),
    "arith.shrsi": _shift_right,
    "arith.andi": _bitwise_and,
    "arith.divui": _if_not_negative(_divide),
    "arith.remui": _if_not_negative(_remainder),
    "arith.minui": _if_not_negative(_by_ends(np.minimum)),
    "arith.maxui": _if_not_negative(_by_ends(np.maximum)),
    "arith.shrui": _if_not_negative(_shift_right),
    "arith.extui": _if_not_negative(lambda a: a),
    "arith.extsi": lambda a: a,
    "arith.trunci": lambda a: a,
    **dict.fromkeys(("arith.ori", "arith.xori"), _if_not_negative(lambda a, b: Interval(0 * a.low, a.high + b.high))),
}


def truth(is_always: Any, is_never: Any) -> Interval:
    """A boolean is always known to be 0 or 1, so its ends are never NaN."""
    return Interval(np.where(is_always, 1.0, 0.0), np.where(is_never, 0.0, 1.0))


def compare(how: str, a: Interval, b: Interval) -> Interval:
    if how in ("gt", "ge"):
        how, a, b = "lt" if how == "gt" else "le", b, a
    if how == "lt":
        return truth(a.high < b.low, a.low >= b.high)
    if how == "le":
        return truth(a.high <= b.low, a.low > b.high)
    is_equal, is_apart = (a.low == b.high) & (a.high == b.low), (a.high < b.low) | (a.low > b.high)
    return truth(is_equal, is_apart) if how == "eq" else truth(is_apart, is_equal)


ON_BOOLEANS: dict[str, Callable[[Interval, Interval], Interval]] = {
    "arith.andi": _by_ends(np.minimum),
    "arith.ori": _by_ends(np.maximum),
    "arith.xori": lambda a, b: compare("ne", a, b),
}
