"""One instruction of inline assembly, with the C expressions for its operands."""

from __future__ import annotations

import re

from .ir import Unsupported, split

_POSITIONS = {"tid": "threadIdx", "ntid": "blockDim", "ctaid": "blockIdx", "nctaid": "gridDim"}
SPECIAL_REGISTERS = {
    **{f"%{name}.{axis}": f"{variable}.{axis}" for name, variable in _POSITIONS.items() for axis in "xyz"},
    "%laneid": "lane_number()",
    "%warpid": "(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32",
    "%lanemask_eq": "1u << lane_number()",
    "%lanemask_lt": "(1u << lane_number()) - 1",
    "%lanemask_le": "(2u << lane_number()) - 1",
    "%lanemask_gt": "~((2u << lane_number()) - 1)",
    "%lanemask_ge": "~((1u << lane_number()) - 1)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer"), "lab_call_clock()"),
    **dict.fromkeys(("%reserved_smem_offset_0", "%reserved_smem_offset_1"), "to_shared((u64)reserved_shared)"),
    "WARP_SZ": "32",
}
_TYPE = re.compile(r"[bus](8|16|32|64)|f32|f64|tf32|(f16|bf16|e4m3|e5m2)(x2)?|pred")


class Statement:
    """A translation takes the modifiers that it understands. If one is left, the instruction is unsupported."""

    def __init__(self, opcode: str, operands: str, registers: set[str]) -> None:
        self.name, *suffixes = opcode.split(".")
        self.types = [each for each in suffixes if _TYPE.fullmatch(each)]
        self.modifiers = [each for each in suffixes if not _TYPE.fullmatch(each)]
        self.operands = split(operands.replace("<<", "\0"))
        self._registers = registers

    def take(self, pattern: str) -> str:
        """The first modifier that matches, or an empty string. All that match are taken."""
        taken = [each for each in self.modifiers if re.fullmatch(pattern, each)]
        self.modifiers = [each for each in self.modifiers if each not in taken]
        return taken[0] if taken else ""

    @staticmethod
    def variable(register: str) -> str:
        return "register_" + re.sub(r"\W", "_", register)

    def bits(self, operand: str, kind: str = "b64") -> str:
        """The raw bits of a register or of a literal. `kind` matters for a literal such as 1.5."""
        operand = operand.strip()
        if operand.startswith("!"):
            return f"!{self.bits(operand[1:])}"
        if re.fullmatch(r"\$\d+", operand):
            return f"r[{operand[1:]}]"
        if operand in self._registers:
            return f"({SPECIAL_REGISTERS[operand]})" if operand in SPECIAL_REGISTERS else self.variable(operand)
        if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", operand):
            return f"0x{operand[2:]}ull"
        if re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", operand) and is_float(kind):
            return f"to_{kind}({operand})"
        if re.fullmatch(r"(?:[-+*~( )\0]*(?:0[xX][0-9a-fA-F]+|0b[01]+|\d+)U?\)*)+", operand):
            return f"(u64)({operand.replace(chr(0), '<<')})"
        if operand == "_":
            return "ignored"
        raise Unsupported(f"the register {operand} of inline assembly")

    def value(self, operand: str, kind: str, lane: int = 0) -> str:
        """As a number of C. A packed type has two lanes."""
        kind = kind.removesuffix("x2")
        bits = self.bits(operand, kind) + (f" >> {width_of(kind)}" if lane else "")
        if is_float(kind):
            return f"from_{kind}({bits})"
        return f"(({bits}) != 0)" if kind == "pred" else f"(({c_type(kind)})({bits}))"

    def address(self, operand: str, *, is_shared: bool) -> str:
        found = re.fullmatch(r"\[\s*([^]+\s]+)\s*(?:\+([^]]+))?\]", operand)
        if not found:
            raise Unsupported
        address = self.bits(found[1]) + (f" + {self.bits(found[2])}" if found[2] else "")
        return f"from_shared({address})" if is_shared else f"({address})"


def elements_of(operand: str) -> list[str]:
    return split(operand[1:]) if operand.startswith("{") else [operand]


def is_float(kind: str) -> bool:
    return kind.startswith(("f", "bf", "e", "tf"))


def width_of(kind: str) -> int:
    """In bits, and of both lanes."""
    lanes = 2 if kind.endswith("x2") else 1
    return 1 if kind == "pred" else lanes * (8 if kind.startswith("e") else int(re.findall(r"\d+", kind)[0]))


def c_type(kind: str) -> str:
    """The integer type of that width. It is signed only if the type is."""
    return f"{'s' if kind.startswith('s') else 'u'}{max(width_of(kind), 8)}"


def stored(expression: str, kind: str) -> str:
    """The raw bits of a number of C."""
    if is_float(kind):
        return f"to_{kind}({expression})"
    return f"(({expression}) & 1)" if kind == "pred" else f"(u64)({c_type(kind)})({expression})"
