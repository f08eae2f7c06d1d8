"""Reads the text of LLVM IR, as the one release of clang that the lab installs prints it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

NAME = r'(?:"[^"]*"|[-\w.$]+)'
CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast".split()  # noqa: SIM905
)

_BRACKETS = re.compile(r'"[^"]*"|[][(){}<>, ]')
_ATTRIBUTES = re.compile(
    r"(?:(?:noundef|nonnull|signext|zeroext|noalias|nocapture|readonly|readnone|writeonly|immarg|returned|inreg|writable"
    r"|nofree|dead_on_unwind|dead_on_return|align \d+|(?:align|dereferenceable\w*|captures|range|nofpclass|byval|byref|sret"
    r'|initializes|elementtype|alignstack)\((?:"[^"]*"|[^()]|\([^()]*\))*\)|"[^"]*"(?:="[^"]*")?) )*'
)
_FLAGS = re.compile(
    r"(?:(?:nuw|nsw|nusw|exact|disjoint|nneg|samesign|inbounds|inrange\([^)]*\)|fast|nnan|ninf|nsz|arcp|contract|afn"
    r"|reassoc|atomic|volatile|weak|fastcc|coldcc|ptx_device) )*"
)
_ORDERING = re.compile(r' (?:syncscope\("\w*"\)|unordered|monotonic|acquire|release|acq_rel|seq_cst)(?=[ ,]|$)')
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}


class Unsupported(Exception):
    """The kernel may be right, but it has something that cannot be built for the CPU. This says what."""


class Value(NamedTuple):
    type: str
    name: str
    """A register, or the text of a constant."""

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    @property
    def number(self) -> int | None:
        return int(self.name) if self.name.lstrip("-").isdigit() else None


@dataclass(eq=False)
class Instruction:
    text: str
    """Without its metadata."""
    opcode: str
    result: Value | None = None
    operands: list[Value] = field(default_factory=list)
    flags: str = ""
    detail: str = ""
    """A call's callee, a comparison's predicate, the type that is indexed or allocated, or an aggregate's indices."""
    labels: list[str] = field(default_factory=list)
    """The blocks that it goes to, or that a phi's values come from."""
    alignments: list[int] = field(default_factory=list)
    location: str | None = None
    block: str = ""


@dataclass(eq=False)
class Function:
    name: str
    returns: str
    parameters: list[Value]
    blocks: dict[str, list[Instruction]]

    def __post_init__(self) -> None:
        self.definitions = {each.result.name: each for each in self if each.result}
        self.users: dict[str, list[Instruction]] = {}
        for each in self:
            for operand in each.operands:
                self.users.setdefault(operand.name, []).append(each)

    def __iter__(self) -> Iterator[Instruction]:
        return (each for block in self.blocks.values() for each in block)


def split(text: str) -> list[str]:
    """Splits at the commas outside brackets and quotes, up to the first bracket that was never opened."""
    parts, depth, start, end = [], 0, 0, len(text)
    for found in _BRACKETS.finditer(text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0:
            end = found.start()
            break
        if found[0] == "," and not depth:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, last] if (last := text[start:end].strip()) else parts


def first_type(text: str) -> str:
    depth = 0
    for found in _BRACKETS.finditer(text):
        depth += (found[0] in "([{<") - (found[0] in ")]}>")
        if depth < 0 or (found[0] in " ," and not depth):
            return text[: found.start()]
    return text


def without_attributes(text: str) -> str:
    return _ATTRIBUTES.sub("", text, count=1)


def value_in(text: str) -> Value:
    kind = first_type(text)
    return Value(kind, without_attributes(text[len(kind) + 1 :] + " ").strip())


def bits_of(kind: str) -> int | None:
    """None for a struct and for an array."""
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", kind):
        return int(vector[1]) * (bits_of(vector[2]) or 0)
    return int(kind[1:]) if re.fullmatch(r"i\d+", kind) else _FLOAT_BITS.get(kind)


class Layouts:
    """The sizes and offsets of types, which are the same on a card and on x86-64."""

    def __init__(self, named: Mapping[str, str]) -> None:
        """`named` has the line that defines each named type."""
        self._named = named

    def members(self, kind: str) -> list[str]:
        kind = self._body(kind)
        if array := re.fullmatch(r"\[(\d+) x (.*)\]", kind):
            return [array[2]] * int(array[1])
        return split(kind.lstrip("<")[1:])

    def offsets(self, kind: str) -> list[int]:
        """Of each member, and then of the end of the last."""
        offsets, end, is_packed = [], 0, self._body(kind).startswith("<{")
        for member in self.members(kind):
            offsets.append(end if is_packed else rounded_up(end, self.alignment(member)))
            end = offsets[-1] + self.size(member)
        return [*offsets, end]

    def size(self, kind: str) -> int:
        kind = self._body(kind)
        if array := re.fullmatch(r"\[(\d+) x (.*)\]", kind):
            return int(array[1]) * self.size(array[2])
        bits = bits_of(kind)
        return rounded_up(self.offsets(kind)[-1] if bits is None else (bits + 7) // 8, self.alignment(kind))

    def alignment(self, kind: str) -> int:
        kind = self._body(kind)
        if array := re.fullmatch(r"\[\d+ x (.*)\]", kind):
            return self.alignment(array[1])
        if (bits := bits_of(kind)) is not None:
            return 1 << ((bits + 7) // 8 - 1).bit_length()
        return 1 if kind.startswith("<{") else max(map(self.alignment, self.members(kind)), default=1)

    def _body(self, kind: str) -> str:
        return self._named[kind].partition(" = type ")[2] if kind.startswith("%") else kind


def rounded_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def pieces_of(module: str) -> dict[str, str]:
    """Each function, variable, type, group of attributes and piece of metadata, by the name that refers to it."""
    functions = re.finditer(rf"^(?:define [^@\n]*(@{NAME})\((?:.*\n)+?}}|declare [^@\n]*(@{NAME})\(.*)", module, re.M)
    pieces = {found[1] or found[2]: found[0] for found in functions}
    others = re.finditer(rf"^(?:attributes )?([@%!#]{NAME}) = .*", module, re.M)
    return pieces | {found[1]: found[0] for found in others}


class Heading(NamedTuple):
    """The first line of a function."""

    returns: str
    name: str
    parameters: list[str]
    """With their attributes."""


def heading_of(function: str) -> Heading:
    found = re.match(rf"(?:define|declare) (?:!\w+ !\d+ )?(.*?) (@{NAME})\((.*)", function)
    assert found
    returns = re.search(rf"(?:<?\{{.*\}}>?|[<\[].*[>\]]|%{NAME}|\w+)$", re.sub(r"\w+\([^)]*\)", "", found[1]))
    assert returns
    return Heading(returns[0], found[2], split(found[3]))


def parse_function(text: str, layouts: Layouts) -> Function:
    """Numbered registers and blocks get names, so that other instructions can go between them."""
    first, _, body = text.partition("\n")
    heading = heading_of(first)
    entry = str(sum(bool(re.search(r"%\d+$", each)) for each in heading.parameters))
    parameters = [value_in(_with_names(each)) for each in heading.parameters]
    body = re.sub(r"\n    |\n  (?=\])", " ", body)
    blocks: dict[str, list[Instruction]] = {}
    for line in body.splitlines()[:-1]:
        if label := re.match(rf"({NAME}):", line):
            entry = label[1]
        elif line.startswith("  ") and not line.startswith(("  ;", "  #", "  call void @llvm.lifetime")):
            instruction = _parse(_with_names(line.strip()), layouts)
            instruction.block = _with_names(f"%{entry}")
            blocks.setdefault(instruction.block, []).append(instruction)
    return Function(heading.name, heading.returns, parameters, blocks)


def _with_names(text: str) -> str:
    return re.sub(r"%(?=\d)", "%.", text)


def _parse(line: str, layouts: Layouts) -> Instruction:
    location = re.search(r", !dbg (!\d+)", line)
    text = re.sub(r"(?: #\d+)?(?:, ![\w.]+ !\d+)*$", "", line)
    found = re.match(rf"(?:(%{NAME}) = )?(?:(?:no|must)?tail )?(\w+) ?(.*)", text)
    assert found
    name, opcode, rest = found.groups()
    operands = _FLAGS.sub("", rest, count=1)
    instruction = Instruction(text, opcode, flags=rest[: len(rest) - len(operands)], location=location and location[1])
    kind = _read_operands(instruction, operands, layouts)
    instruction.result = Value(kind, name) if name else None
    return instruction


def _read_operands(into: Instruction, text: str, layouts: Layouts) -> str:
    """Returns the type of the result."""
    opcode = into.opcode
    if opcode == "call":
        return _read_call(into, text)
    if opcode in ("br", "switch", "ret", "unreachable"):
        into.labels = re.findall(rf"label (%{NAME})", text)
        into.operands = [value_in(each) for each in split(text)[:1] if not each.startswith(("label", "void"))]
        return "void"
    if opcode in ("icmp", "fcmp", "atomicrmw"):
        into.detail, _, text = text.partition(" ")
    parts = split(_ORDERING.sub("", text))
    if parts and parts[-1].startswith("align "):
        into.alignments = [int(parts.pop()[6:])]
    if opcode in ("load", "alloca", "getelementptr"):
        into.detail, into.operands = parts[0], list(map(value_in, parts[1:]))
        return into.detail if opcode == "load" else "ptr"
    if opcode in CASTS:
        source, _, kind = text.rpartition(" to ")
        into.operands = [value_in(source)]
        return kind
    kind = first_type(text)
    if opcode == "phi":
        pairs = [split(each[1:]) for each in split(text[len(kind) :])]
        into.operands, into.labels = [Value(kind, value) for value, _ in pairs], [label for _, label in pairs]
        return kind
    if opcode in ("extractvalue", "insertvalue"):
        into.detail = ", ".join(filter(str.isdigit, parts))
        into.operands = [value_in(each) for each in parts if not each.isdigit()]
        for index in filter(str.isdigit, parts if opcode == "extractvalue" else ()):
            kind = layouts.members(kind)[int(index)]
        return kind
    if opcode in ("store", "select", "extractelement", "insertelement", "shufflevector", "atomicrmw", "cmpxchg"):
        into.operands = list(map(value_in, parts))
        element = kind[:-1].rpartition(" ")[2]
        if opcode == "shufflevector":
            return f"{into.operands[2].type.partition(' ')[0]} x {element}>"
        return {"select": into.operands[1].type, "extractelement": element}.get(opcode, kind)
    if opcode == "fence":
        return "void"
    into.operands = [value_in(parts[0]), *(Value(kind, each) for each in parts[1:])]
    return re.sub(r"\w+(?=>?$)", "i1", kind) if opcode in ("icmp", "fcmp") else kind


def _read_call(into: Instruction, text: str) -> str:
    text = without_attributes(text)
    kind = first_type(text)
    found = re.match(rf" (?:\([^)]*\) )?([@%]{NAME}|null|undef|poison)\((.*)", text[len(kind) :])
    if not found:
        raise Unsupported(f"the call `{text[:80]}`")
    arguments = split(found[2])
    into.detail, into.operands = found[1], list(map(value_in, arguments))
    into.alignments = [int(found[1]) if (found := re.search(r" align (\d+)", each)) else 1 for each in arguments]
    if not into.detail.startswith("@"):
        into.operands.append(Value("ptr", into.detail))
    return kind
