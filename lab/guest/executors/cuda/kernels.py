"""A kernel that has been built for the CPU and loaded, with its variables."""

from __future__ import annotations

import ctypes
import os
import re
from functools import cache
from typing import Any, NamedTuple

from ...device.tensors import THE_PROGRAM
from ...memory.allocation import Allocation
from ...memory.table import TABLE
from ...reporting import unsupported
from .calls import Symbol
from .lowering.build import Built, Variable, built
from .lowering.extraction import DEVICE_SUFFIX
from .lowering.ir import Unsupported
from .runtime import runtime_for
from .toolkit.tools import ToolFailed, Tools
from .toolkit.units import Unit

variable_names: dict[Allocation, str] = {}
"""Of the `__device__` and `__constant__` variables that have been loaded."""


class Kernel(NamedTuple):
    title: str
    built: Built
    library: ctypes.CDLL
    variables: dict[int, Variable]
    """By their addresses."""

    def address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, symbol))


@cache
def unit_at(address: int) -> Unit:
    return Unit.from_bytes(ctypes.string_at(address))


@cache
def kernel_of(tools: Tools, unit: Unit, name: str) -> Kernel:
    title = title_of(name)
    try:
        runtime_for(tools)
        facts = built(tools, unit, name)
    except Unsupported as error:
        unsupported(f"the CUDA checker does not support {title}: it has {error}")
    except ToolFailed as error:
        unsupported(f"the CUDA checker failed to build {title}: {re.sub(r'/[^ :]*/', '', str(error))}")
    # The kernels of one file share its variables: the library that loads first defines them for all.
    has_variables = any(each.symbol.endswith(DEVICE_SUFFIX) for each in facts.variables)
    library = ctypes.CDLL(facts.library, os.RTLD_GLOBAL if has_variables else os.RTLD_LOCAL)
    variables = dict(zip((ctypes.c_size_t * len(facts.variables)).in_dll(library, "lab_variables"), facts.variables))
    for address, variable in variables.items():
        if variable.symbol.endswith(DEVICE_SUFFIX) and not TABLE.find(address):
            TABLE.add(allocation := Allocation(address, variable.size, 0, THE_PROGRAM))
            variable_names[allocation] = name_of_variable(variable)
    return Kernel(title, facts, library, variables)


def variable_of(tools: Tools, symbol: Symbol) -> Allocation:
    name = symbol.name.decode()
    variables = kernel_of(tools, unit_at(symbol.code), name).variables
    allocation = TABLE.find(next(address for address, each in variables.items() if each.symbol.startswith(f"{name}.")))
    assert allocation
    return allocation


def name_of_variable(variable: Variable) -> str:
    return _demangled(variable.symbol.partition(".")[0]).rpartition("::")[2] or "a constant"


def title_of(name: str) -> str:
    """Without its namespaces, template arguments and parameters."""
    text = _demangled(name).replace("(anonymous namespace)::", "").removeprefix("void ")
    return re.split(r"[<(]", text)[0].rpartition("::")[2]


def _demangled(name: str) -> str:
    return (_demangler()(name.encode(), None, None, None) or name.encode()).decode() if name.startswith("_Z") else name


@cache
def _demangler() -> Any:
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function
