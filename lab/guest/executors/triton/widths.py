"""How many bytes one instruction of each load and store moves. Only the real compiler knows, so it is asked.

A false `tl.multiple_of` is a fault only where the compiler has acted on it. A mask that ends in the middle of a vector,
or a small block for each thread, keeps the instructions narrow.
"""

from __future__ import annotations

import json
import os
import re

from . import stored
from .front_end import Source

_LINE_OR_ACCESS = re.compile(
    r"\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)"
    r"|\b(?:ld|st|atom|red)\.global[\w.:]*?(?:\.v(?P<lanes>\d))?\.(?:bf|[bfsu])(?P<bits>\d+)(?P<pairs>x2)?\s"
    r"|\bcp\.async\.c[ag]\.shared\.global[^,]*,[^,]*,\s*(?P<bytes>\w+)"
)
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"]*)"')


def widths_by_line(source: Source) -> dict[str, int]:
    """For each line of the source, as `name of the file:line`, the bytes of its widest access to global memory."""
    return dict(
        json.loads(stored.remembered(source.key, "widths", lambda: json.dumps(_read(source.compiled_to("ptx")))))
    )


def _read(ptx: str) -> dict[str, int]:
    widths: dict[str, int] = {}
    files, line = dict(_FILE.findall(ptx)), ""
    for match in _LINE_OR_ACCESS.finditer(ptx):
        if match["line"]:
            line = f"{os.path.basename(files.get(match['file'], ''))}:{match['line']}"
            continue
        if match["bytes"]:
            width = int(match["bytes"], 0)
        else:
            width = int(match["lanes"] or 1) * int(match["bits"]) // 8 * (2 if match["pairs"] else 1)
        widths[line] = max(width, widths.get(line, 0))
    return widths
