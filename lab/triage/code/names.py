"""Finds the names that a script uses and never defines, and the usual imports that would define them."""

import ast
import builtins
import re
import symtable
import sys
import warnings
from collections.abc import Iterator

from lab.model.packages import distribution_of

# The first row that matches the whole name decides.
_USUAL = {
    "tl": "import triton.language as tl",
    "nn": "import torch.nn as nn",
    "F": "import torch.nn.functional as F",
    "dist": "import torch.distributed as dist",
    "np": "import numpy as np",
    "plt": "import matplotlib.pyplot as plt",
    "(?i:(torch_)?dev(ice)?)": '{name} = "cuda"',
    "Tensor": "from torch import Tensor",
    "Any|Callable|Dict|List|Optional|Tuple|Union": "from typing import {name}",
    "partial": "from functools import partial",
    "dataclass": "from dataclasses import dataclass",
    "rearrange|repeat": "from einops import {name}",
    "sdpa_kernel|SDPBackend": "from torch.nn.attention import {name}",
    "flex_attention|create_block_mask": "from torch.nn.attention.flex_attention import {name}",
    r"flash_attn_\w*(func|kvcache)": "from flash_attn import {name}",
    r"(chunk|fused_chunk|fused_recurrent)_\w+": "from fla.ops import {name}",
    r"Liger\w+(?<!Function)": "from liger_kernel.transformers import {name}",
    r"Auto(Config|Model\w*|Tokenizer)|[A-Z]\w+ForCausalLM|[A-Z]\w+Config": "from transformers import {name}",
}
_ALWAYS_THERE = frozenset({*dir(builtins), "__file__"})
_FUTURE = re.compile(r"^from __future__ import .*\n", re.MULTILINE)


def defined_and_missing(code: str) -> tuple[set[str], set[str]]:
    """Return the names that the code defines, and those that it needs from elsewhere."""
    with warnings.catch_warnings(action="ignore"):
        top = symtable.symtable(code, "report", "exec")
    symbols = [symbol for table in _tables(top) for symbol in table.get_symbols() if table is top or symbol.is_global()]
    defined = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
    used = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    return defined, used - defined - _ALWAYS_THERE


def usual_line_for(name: str, code: str) -> str | None:
    if line := next((line for pattern, line in _USUAL.items() if re.fullmatch(pattern, name)), None):
        return line.format(name=name)
    # A variable may have a module's name, as `code` and `token` do. A module is followed by a dot.
    is_a_module = name in sys.stdlib_module_names or distribution_of(name) is not None
    return f"import {name}" if is_a_module and re.search(rf"\b{name}\.", code) else None


def with_lines_first(lines: str, code: str) -> str:
    """Put lines at the top of a script, but below its `__future__` imports, which must stay first."""
    return f"{''.join(_FUTURE.findall(code))}{lines}\n{_FUTURE.sub('', code)}"


def imports_in(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Yield each name that a top-level import binds, with a line that binds only that name."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], ast.unparse(ast.Import([alias]))
        elif isinstance(node, ast.ImportFrom) and not node.level:
            for alias in node.names:
                yield alias.asname or alias.name, ast.unparse(ast.ImportFrom(node.module, [alias], 0))


def modules_in(tree: ast.Module) -> tuple[str, ...]:
    nodes = list(ast.walk(tree))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return tuple(dict.fromkeys(name.partition(".")[0] for name in names))


def _tables(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from _tables(child)
