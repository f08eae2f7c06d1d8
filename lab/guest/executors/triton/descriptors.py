"""The rules of TMA, the unit that moves a tensor descriptor's tiles from Hopper on.

The checker runs descriptors as the pointers and masks that older cards get. Before they are rewritten so, each use gets
a check of its numbers. That is written as a `tt.print`, which takes any operands and which no pass removes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .faults import UnsupportedKernel
from .formats import bits_of
from .mlir import DESCRIPTOR_CHECK, Operation

_ALIGNMENT = 16
_USE = re.compile(
    r'^.*?"tt\.(?P<name>make_tensor_descriptor|descriptor_\w+)"\((?P<operands>.*?)\).*? : \((?P<types>.*)\) -> .*'
    r"(?P<location> loc\(.*)$",
    re.MULTILINE,
)
_LOAD = re.compile(
    r'%(?P<name>\S+) = (?P<call>"tt\.descriptor_load".*tensordesc<(?:tensor<)?(?P<block>(?:\d+x)+).*) -> '
    r"tensor<(?P<shape>(?:\d+x)+)(?P<element>\w+)>(?P<location> loc\(.*)"
)
_FLOAT_EXTREME = re.compile(r'"tt\.descriptor_reduce".*kind = [23] .*tensordesc<[^>]*xb?f')
_ELEMENT = re.compile(r"tensordesc<(?:tensor<)?(?:\d+x)+[su]?(\w+)")
_TYPE = re.compile(r"(?:[^,<]|<(?:[^<>]|<[^<>]*>)*>)+")


class Rule(NamedTuple):
    """The operand at `index` must be a multiple of `divisor`, or if that is 0, must not be negative."""

    index: int  # type: ignore[assignment]
    divisor: int
    kind: str
    fault: str
    """It has a place for the operand's value."""
    length: int | None = None
    """The operand that holds the length of a stride's dimension. With a length of 1 the stride is never used."""


def with_checks(text: str) -> str:
    if _FLOAT_EXTREME.search(text):
        raise UnsupportedKernel("takes the minimum or maximum of floats through a descriptor")
    return _LOAD.sub(_with_the_blocks_rank, _USE.sub(lambda use: f"{_check_for(use)}\n{use[0]}", text))


def _with_the_blocks_rank(load: re.Match[str]) -> str:
    """The compiler folds a reshape into a load, and the pass that makes pointers does not expect that."""
    block, result = f"tensor<{load['block']}{load['element']}>", f"tensor<{load['shape']}{load['element']}>"
    whole = f"%whole_{load['name']}"
    reshape = f'%{load["name"]} = "tt.reshape"({whole}) : ({block}) -> {result}{load["location"]}'
    return load[0] if block == result else f"{whole} = {load['call']} -> {block}{load['location']}\n{reshape}"


def _check_for(use: re.Match[str]) -> str:
    typed = zip(use["operands"].split(", "), map(str.strip, _TYPE.findall(use["types"])))
    operands, types = zip(*[pair for pair in typed if not pair[1].startswith(("tensor<", "!tt.tensordesc"))])
    size = bits_of(_ELEMENT.findall(use[0])[0]) // 8
    signs, prefix = ", ".join("1" * len(operands)), f"{DESCRIPTOR_CHECK} {use['name']} {size}"
    properties = f'hex = false, isSigned = array<i32: {signs}>, prefix = "{prefix}"'
    return f'"tt.print"({", ".join(operands)}) <{{{properties}}}> : ({", ".join(types)}) -> (){use["location"]}'


def rules_of(check: Operation) -> Iterator[Rule]:
    _, name, size = check.text("prefix").split()
    elements, count = _ALIGNMENT // int(size), len(check.operands)
    needs = f"TMA needs a multiple of {elements} elements, which is {_ALIGNMENT} bytes"
    if name == "make_tensor_descriptor":
        rank = count // 2
        yield Rule(
            0, _ALIGNMENT, "misaligned-address", f"makes a descriptor whose base is not aligned to {_ALIGNMENT} bytes"
        )
        for axis in range(rank - 1):
            fault = f"makes a descriptor with the stride {{}} in dimension {axis}; {needs}"
            yield Rule(1 + rank + axis, elements, "misaligned-address", fault, 1 + axis)
        return
    yield Rule(count - 1, elements, "illegal-instruction", f"gives a descriptor the last offset {{}}; {needs}")
    if name not in ("descriptor_load", "descriptor_gather"):
        for index in range(count):
            yield Rule(index, 0, "illegal-instruction", "stores at the offset {}; TMA takes no negative one")
