"""Compiles the source that torch hands to NVRTC. The real NVRTC only checks it and names the kernel."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...reporting import unsupported
from ...reporting.own_errors import forwards_a_call
from .toolkit.cache import compile_once
from .toolkit.compiler import CompileError, Compiler, Refused
from .toolkit.options import parse
from .toolkit.tools import Tools


@forwards_a_call
def compile_in_its_place(tools: Tools, real: Callable[[], Any], arguments: dict[str, Any]) -> Any:
    """Returns what torch's own function does, with a unit in the place of the code that NVRTC has made."""
    name, source = arguments["kernel_name"], f"{arguments.get('header_code') or ''}\n{arguments['kernel_source']}"
    source = source.removeprefix("\n")
    options = parse(
        [*(f"-I{each}" for each in arguments["cuda_include_dirs"] or ()), *(arguments["nvcc_options"] or ())]
    )
    asked = arguments["compute_capability"]
    architecture = parse([f"-arch=sm_{asked or tools.capability}"]).architecture(tools.capability, 0)
    folder = Path(tools.roots[0], hashlib.sha256(f"{name}\n{source}".encode()).hexdigest()[:8])
    file = folder / f"{name.partition('<')[0].rpartition(':')[2]}.cu"

    @forwards_a_call
    def compile_to(draft: Path) -> int:
        result = real()
        code, *rest = result if isinstance(result, tuple) else (result,)
        # Releases that return no name give each kernel the linkage of C themselves.
        linkage = "" if rest or source.lstrip().startswith('extern "C"') else 'extern "C" '
        file.write_text(f"{linkage if not arguments.get('header_code') else ''}{source}")
        (instance := folder / "instance.cu").write_text(f'#include "{file.name}"\nauto lab_instance = &{name};\n')
        try:
            unit = Compiler(tools, [*options.for_clang, "-U__NVCC__"], architecture).unit_of(str(instance), draft)
        except (CompileError, Refused) as error:
            reason = next((line for line in str(error).splitlines() if "error" in line), str(error))
            unsupported(f"clang does not take the kernel {name}, which NVRTC does: {reason.rpartition('error: ')[2]}")
        (draft / "output").write_text(json.dumps([unit.as_bytes().decode(), isinstance(code, bytes), rest]))
        return 0

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile() as output:
        compile_once(
            tools, [*options.for_clang, str(architecture), os.fspath(file)], output.name, compile_to, fixed=str(folder)
        )
        code, is_bytes, rest = json.load(output)
    code = code.encode() if is_bytes else code
    return (code, *rest) if rest else code
