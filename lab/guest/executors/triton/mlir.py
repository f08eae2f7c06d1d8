"""Reads a kernel's TTIR. It is printed in MLIR's generic form, which is the same in every release of Triton."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

_OPERATION = re.compile(r'(?:(%.*?) = )?"([\w.]+)"\((.*?)\)(?:\[(.*?)\])?(?: <\{(.*)\}>)?(.*)')
_BLOCK = re.compile(r"(\^\w+)(?:\((.*)\))?:")
_PUNCTUATION = re.compile(r"->|[][<>(){},]")
_STRING = re.compile(r'"[^"]*"')
_IN_STRINGS = {ord(mark): f"\\{ord(mark):02X}" for mark in "[]<>(){},#= "}
DESCRIPTOR_CHECK = "lab.descriptor_check"
"""A `tt.print` whose prefix starts with this is an operation of that name."""
_TRITONS_OWN = re.compile(r"/triton/language/")


class Type(NamedTuple):
    """A scalar has the shape `()`. The element is as MLIR spells it: `i32`, `bf16` or `!tt.ptr<f32>`."""

    shape: tuple[int, ...]
    element: str

    @property
    def is_pointer(self) -> bool:
        return self.element.startswith("!tt.ptr")

    @property
    def is_float(self) -> bool:
        return self.element[0] in "fb"

    @property
    def pointee(self) -> str:
        return _pointee(self.element)


class Line(NamedTuple):
    """A line of a kernel's source."""

    file: str
    number: int

    @property
    def short(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


class Value:
    """The result of an operation, or an argument of a block. A walk keeps it in the list of values at `slot`."""

    __slots__ = ("is_used", "slot", "type")

    def __init__(self, slot: int, type: Type) -> None:
        self.slot, self.type = slot, type
        self.is_used = False


class Block:
    """Operations that run in order. The last one says where control goes next."""

    def __init__(self) -> None:
        self.label = ""
        self.arguments: list[Value] = []
        self.operations: list[Operation] = []


class Operation:
    """One operation, such as `tt.load`. Each of its regions is a list of blocks."""

    def __init__(self, name: str, operands: list[Value], successors: list[str], attributes: dict[str, str]) -> None:
        self.name, self.operands, self.successors, self.attributes = name, operands, successors, attributes
        self.results: list[Value] = []
        self.regions: list[list[Block]] = []
        self.location = ""

    @property
    def is_used(self) -> bool:
        return any(result.is_used for result in self.results)

    def number(self, attribute: str) -> int:
        return int(self.attributes[attribute].partition(" ")[0])

    def numbers(self, attribute: str) -> list[int]:
        """The items of `array<i32: 1, 0>` or `dense<[16, 1]> : tensor<2xi32>`."""
        text = self.attributes[attribute]
        items = text.partition(":")[2] if text.startswith("array") else text.partition(">")[0]
        return [int(item) for item in re.findall(r"-?\d+", items)]

    def text(self, attribute: str) -> str:
        return _unescaped(self.attributes[attribute].removeprefix("@").strip('"'))

    def nested(self) -> Iterator[Operation]:
        """This operation and all those within it."""
        yield self
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield from operation.nested()


class Module:
    """A kernel, with the functions that the compiler has not inlined into it."""

    def __init__(self, text: str) -> None:
        self.value_count = 0
        self._named: dict[str, Value] = {}
        self._locations: dict[str, str] = {}
        (module,) = self._read(text).operations
        self.operations = list(module.nested())[1:]
        self.functions = {function.text("sym_name"): function for function in module.regions[0][0].operations}
        self.kernel = next(
            function
            for function in self.functions.values()
            if "private" not in function.attributes.get("sym_visibility", "")
        )

    @cached_property
    def promised_divisors(self) -> list[int]:
        """For each parameter, the number that the kernel was compiled to take for a divisor of it."""
        listed = _items(self.kernel.attributes.get("arg_attrs", "[]")[1:-1])
        return [int((re.findall(r"tt\.divisibility = (\d+)", each) or [1])[0]) for each in listed]

    def lines_of(self, operation: Operation) -> list[Line]:
        """The operation's line, and then those of its callers. Lines of Triton's own library are left out."""
        location = operation.location
        while "#loc" in location:
            location = re.sub(r"#loc\d*", lambda alias: self._locations[alias[0]], location)
        places = re.findall(r'"([^"]*)":(\d+)', location)
        return [Line(_unescaped(file), int(number)) for file, number in places if not _TRITONS_OWN.search(file)]

    def _read(self, text: str) -> Block:
        block = Block()
        enclosing: list[tuple[Operation, str, Block]] = []
        # With their punctuation escaped, strings cannot be mistaken for the syntax around them.
        text = _STRING.sub(lambda string: string[0].translate(_IN_STRINGS), text)
        for line in filter(None, map(str.strip, text.split("\n"))):
            if line[0] == "#":
                alias, _, meaning = line.partition(" = ")
                self._locations[alias] = meaning
            elif heading := _BLOCK.match(line):
                if block.operations or block.label:
                    block = Block()
                    enclosing[-1][0].regions[-1].append(block)
                block.label = heading[1]
                declared = (argument.partition(" loc(")[0].split(": ", 1) for argument in _items(heading[2] or ""))
                block.arguments = [self._define(name, type_name) for name, type_name in declared]
            elif line == "}, {":
                block = Block()
                enclosing[-1][0].regions.append([block])
            elif line.startswith("})"):
                operation, names, block = enclosing.pop()
                self._finish(operation, names, line[2:])
            elif parts := _OPERATION.match(line):
                names, name, operands, successors, properties, rest = parts.groups("")
                used = [self._named[operand] for operand in operands.split(", ") if operand]
                for value in used:
                    value.is_used = True
                name = DESCRIPTOR_CHECK if name == "tt.print" and f'"{DESCRIPTOR_CHECK}' in properties else name
                operation = Operation(name, used, _items(successors), _attributes(properties))
                block.operations.append(operation)
                if rest.endswith("({"):
                    enclosing.append((operation, names, block))
                    block = Block()
                    operation.regions.append([block])
                else:
                    self._finish(operation, names, rest)
            else:
                raise ValueError(f"this is not generic MLIR: {line[:100]}")
        return block

    def _finish(self, operation: Operation, names: str, rest: str) -> None:
        """`rest` is ` {attributes} : (operand types) -> result types loc(...)`."""
        rest, _, operation.location = rest.rpartition(" loc(")
        if rest.startswith(" {"):
            operation.attributes = {**operation.attributes, **_attributes(rest[2 : rest.rindex("} : (")])}
        if not names:
            return
        types = rest.rpartition(" -> ")[2]
        each_name = []
        for group in names.split(", "):
            name, _, count = group.partition(":")
            each_name += [f"{name}#{index}" for index in range(int(count))] if count else [name]
        each_type = _items(types[1:-1]) if types[0] == "(" else [types]
        operation.results = [self._define(name, type_name) for name, type_name in zip(each_name, each_type)]

    def _define(self, name: str, type_name: str) -> Value:
        value = self._named[name] = Value(self.value_count, _type(type_name))
        self.value_count += 1
        return value


@cache
def _type(text: str) -> Type:
    tensor = re.fullmatch(r"tensor<((?:\d+x)*)(.*)>", text)
    return Type(tuple(map(int, tensor[1].split("x")[:-1])), tensor[2]) if tensor else Type((), text)


@cache
def _pointee(pointer: str) -> str:
    return re.sub(r'(, (\d+|"\w+"))?>$', "", pointer.removeprefix("!tt.ptr<"))


@cache
def _attributes(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (item.partition(" = ") for item in _items(text))}


def _items(text: str) -> list[str]:
    """Split a list at the commas that are outside all brackets."""
    items, depth, start = [], 0, 0
    for mark in _PUNCTUATION.finditer(text):
        depth += (mark[0] in ("<", "(", "[", "{")) - (mark[0] in (">", ")", "]", "}"))
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text else []


def _unescaped(text: str) -> str:
    """MLIR writes each byte that is not printable ASCII as a backslash and two hex digits."""
    plain = re.sub(
        rb"\\([0-9A-F]{2}|\\)",
        lambda code: bytes.fromhex(code[1].decode()) if code[1] != b"\\" else b"\\",
        text.encode(),
    )
    return plain.decode(errors="replace")
