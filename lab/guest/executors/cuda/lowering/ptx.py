"""Translates a statement of inline assembly, as the source's author wrote it, into a C function.

Every register is 64 raw bits. An instruction that is not known here is unsupported once a thread reaches it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from . import ptx_instructions
from .ir import Unsupported
from .ptx_operands import SPECIAL_REGISTERS, Statement

_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+)(?:;|$)|;)")
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.\w+\s*(.*)", re.DOTALL)


def function_for(name: str, text: str, constraints: str) -> str:
    """The function takes the outputs and then the inputs. A number among the constraints ties an input to an output."""
    operands = [each for each in constraints.split(",") if each and not each.startswith("~")]
    ties = [f"r[{each}] = r[{index}];" for index, each in enumerate(operands) if each.isdigit()]
    try:
        if any("*" in each for each in operands):
            raise Unsupported("inline assembly with an operand in memory")
        body = list(_translate(_as_written(text)))
    except Unsupported as error:
        body = [_refusal(str(error))]
    return "\n".join([f"void {name}(u64 *r) {{", "u64 carry = 0, ignored;", *ties, *body, "}"])


def _as_written(text: str) -> str:
    text = re.sub(r"\\([0-9A-F]{2})", lambda found: chr(int(found[1], 16)), text)
    text = re.sub(r"\$\{(\d+):\w\}", r"$\1", text).replace("${:uid}", "").replace("$$", "_")
    text = text.replace("$(", "{").replace("$)", "}").replace("$|", "|")
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", text, flags=re.DOTALL).strip()


def _translate(text: str) -> Iterator[str]:
    registers = set(SPECIAL_REGISTERS)
    if text.count("{") != text.count("}"):
        raise Unsupported("inline assembly that spans several statements")
    labels = set(re.findall(r"([\w$]+):(?!:)", text))
    for brace, label, statement in _STATEMENT.findall(text):
        if brace or label:
            yield brace or f"label_{label}:;"
        elif declaration := _DECLARATION.match(statement):
            for name in _declared(declaration[1]):
                registers.add(name)
                yield f"u64 {Statement.variable(name)} = 0;"
        elif statement.strip():
            yield _instruction(statement.strip(), registers, labels)


def _declared(names: str) -> Iterator[str]:
    for each in names.replace(" ", "").split(","):
        stem, _, count = each.strip().rstrip(">").partition("<")
        yield from (f"{stem}{number}" for number in range(int(count))) if count else [stem]


def _instruction(text: str, registers: set[str], labels: set[str]) -> str:
    found = _INSTRUCTION.fullmatch(text)
    if not found:
        raise Unsupported(f"the inline assembly `{text}`")
    negation, predicate, opcode, operands = found.groups()
    statement = Statement(opcode, operands, registers)
    try:
        if statement.name == "bra" and operands in labels:
            code = f"goto label_{operands};"
        else:
            code = ptx_instructions.translate(statement)
    except Unsupported as error:
        code = _refusal(str(error) or f"the PTX instruction {opcode}")
    return f"if ({negation}{statement.bits(predicate)}) {{ {code} }}" if predicate else f"{{ {code} }}"


def _refusal(what: str) -> str:
    return f"lab_call_unsupported_here((u64){json.dumps(what)});"
