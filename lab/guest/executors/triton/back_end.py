"""Runs Triton's whole compiler for the card, down to ptxas. Its errors are the script's, and its figures are kept.

The machine code is only handed to the script. The checker runs the IR that comes before it.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
from collections import namedtuple
from functools import cached_property
from typing import Any

import triton

from ...internals import compilers
from ...reporting import unsupported
from ...reporting.own_errors import forwards_a_call
from . import stored
from .front_end import Source

_LINE_OR_INSTRUCTION = re.compile(
    r"\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)"
    r"|\b(?:ld|st|atom|red)\.global[\w.:]*?(?:\.v(?P<lanes>\d))?\.(?:bf|[bfsu])(?P<bits>\d+)(?P<pairs>x2)?\s"
    r"|\bcp\.async\.c[ag]\.shared\.global[^,]*,[^,]*,\s*(?P<bytes>\w+)"
    r"|\b(?P<shuffle>shfl\.sync\.idx)"
)
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')
_KILLED = "failed with error code -9"


class Binary:
    """What the compiler makes of one source. Nothing is compiled until it is asked for."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @cached_property
    def metadata(self) -> Any:
        fields = {**self._figures["metadata"], "target": self._source.target}
        return namedtuple("KernelMetadata", fields)(**fields)

    @property
    def widths(self) -> dict[str, int]:
        """For each line of the source, as `name of the file:line`, the bytes of its widest access to global memory."""
        return self._figures["widths"]  # type: ignore[no-any-return]

    @property
    def shuffling_lines(self) -> list[str]:
        """The lines at which a thread reads a register of another thread of its warp."""
        return self._figures["shuffling_lines"]  # type: ignore[no-any-return]

    @cached_property
    def usage(self) -> dict[str, int]:
        """A thread's registers as `REG`, and its bytes of local memory as `STACK` and `LOCAL`."""
        return dict(json.loads(stored.remembered(self._source.key, "usage", self._usage_as_text)))

    @cached_property
    @forwards_a_call
    def real(self) -> Any:
        """Triton's own compiled kernel, which is never loaded."""
        source = self._source
        try:
            real = compilers.real_compile(source.src, target=source.target, options=source.given_options)
        except Exception as error:
            if isinstance(error, (OSError, MemoryError)) or _KILLED in str(error):
                unsupported(f"Triton's compiler cannot run on this machine: {str(error)[:200]}")
            raise
        source.compiled_ttir = real.asm.get("ttir")
        return real

    @cached_property
    def _figures(self) -> Any:
        return json.loads(stored.remembered(self._source.key, "figures", self._figures_as_text))

    def _figures_as_text(self) -> str:
        figures = {"metadata": self.real.metadata._asdict(), **_instructions_in(self.real.asm.get("ptx", ""))}
        return json.dumps(figures, default=vars)

    def _usage_as_text(self) -> str:
        tool = os.path.join(os.path.dirname(triton.__file__), "backends", "nvidia", "bin", "cuobjdump")
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.real.kernel)
            file.flush()
            listing = subprocess.check_output([tool, "--dump-resource-usage", file.name], text=True)
        of_the_kernel = listing.partition(f"Function {self.metadata.name}:")[2].split("\n")[1]
        return json.dumps({name: int(number) for name, number in re.findall(r"(\w+):(\d+)", of_the_kernel)})


def _instructions_in(ptx: str) -> dict[str, Any]:
    """Triton's own LLVM has written this text, and none of NVIDIA's tools."""
    widths: dict[str, int] = {}
    files, line, shuffling = dict(_FILE.findall(ptx)), "", set()
    for match in _LINE_OR_INSTRUCTION.finditer(ptx):
        if match["line"]:
            line = f"{os.path.basename(files.get(match['file'], ''))}:{match['line']}"
        elif match["shuffle"]:
            shuffling.add(line)
        elif match["bytes"]:
            widths[line] = max(int(match["bytes"], 0), widths.get(line, 0))
        else:
            width = int(match["lanes"] or 1) * int(match["bits"]) // 8 * (2 if match["pairs"] else 1)
            widths[line] = max(width, widths.get(line, 0))
    return {"widths": widths, "shuffling_lines": sorted(shuffling)}
