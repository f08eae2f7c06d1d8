"""A struct among a kernel's arguments is copied for each thread. Where the copy is only read, the original will do."""

from __future__ import annotations

from .addresses import base_of_constant
from .extraction import PARAMETERS
from .flow import dependants
from .ir import Function, Instruction

_OFFSETS = ("getelementptr", "phi", "select")


def without_needless_copies(function: Function) -> Function:
    replaced: dict[Instruction, Instruction | None] = {}
    for copy in function:
        if copy.detail.startswith("@llvm.memcpy") and base_of_constant(copy.operands[1].name) == PARAMETERS:
            array = function.definitions.get(copy.operands[0].name)
            if array and array.opcode == "alloca" and _is_only_read(function, copy):
                target, source = copy.operands[:2]
                text = f"{target.name} = getelementptr i8, {source}, i64 0"
                replaced |= {copy: None, array: Instruction(text, "getelementptr", target, [source], block=array.block)}
    blocks = {
        name: [new for each in block if (new := replaced.get(each, each))] for name, block in function.blocks.items()
    }
    return Function(function.name, function.returns, function.parameters, blocks)


def _is_only_read(function: Function, copy: Instruction) -> bool:
    pointers = dependants(function, [copy.operands[0].name], lambda each: each.opcode in _OFFSETS)
    users = {each for name in pointers for each in function.users.get(name, ())} - {copy}
    return all(
        each.opcode in ("load", "icmp", *_OFFSETS)
        or (each.detail.startswith("@llvm.memcpy") and each.operands[0].name not in pointers)
        for each in users
    )
