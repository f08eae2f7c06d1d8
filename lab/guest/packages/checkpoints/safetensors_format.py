"""Reads the header of a safetensors file, and writes its outline. This needs neither safetensors nor torch.

An outline has the real header, then the bytes of the tensors that it keeps, a table of their offsets, and the marker.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

from .private_files import MARKER
from .skipping import is_read

# safetensors' own limit.
_LARGEST_HEADER = 100_000_000
DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"F8_{kind.upper()}": f"float8_{kind}" for kind in ("e5m2", "e4m3fnuz", "e5m2fnuz")},
    "F8_E4M3": "float8_e4m3fn",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
    "BF16": "bfloat16",
    "C64": "complex64",
    "BOOL": "bool",
}


@dataclass
class Header:
    tensors: dict[str, dict[str, Any]]
    metadata: dict[str, str] | None
    offsets: dict[str, int]
    """Where in the file the tensors lie whose values are read."""
    file_size: int
    """That of the whole file, with all its values."""

    def size_of(self, name: str) -> int:
        start, end = self.tensors[name]["data_offsets"]
        return int(end - start)


def read_header(file: IO[bytes]) -> Header | None:
    """None for a file that is not in this format."""
    length = int.from_bytes(file.read(8), "little")
    try:
        tensors = json.loads(file.read(length)) if length <= _LARGEST_HEADER else None
        header = Header(tensors, tensors.pop("__metadata__", None), {}, 8 + length)  # type: ignore[arg-type, union-attr]
        for name, tensor in header.tensors.items():
            bits = int(re.findall(r"\d+", f"{tensor['dtype']} 8")[0])
            if tensor["dtype"] not in DTYPES or header.size_of(name) * 8 != math.prod(tensor["shape"]) * bits:
                return None
            header.file_size += header.size_of(name)
            if is_read(name, not DTYPES[tensor["dtype"]].startswith(("int", "uint", "bool")), header.size_of(name)):
                header.offsets[name] = 8 + length + tensor["data_offsets"][0]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    return header


def read_outline(file: IO[bytes]) -> Header:
    header = read_header(file)
    assert header
    end = file.seek(-len(MARKER) - 8, os.SEEK_END)
    start = file.seek(int.from_bytes(file.read(8), "little"))
    header.offsets = json.loads(file.read(end - start))
    return header


def write_outline(file: IO[bytes], header: Header, kept: Iterable[tuple[str, bytes]]) -> None:
    metadata = {} if header.metadata is None else {"__metadata__": header.metadata}
    text = json.dumps({**metadata, **header.tensors}).encode()
    file.write(len(text).to_bytes(8, "little") + text)
    offsets = {}
    for name, content in kept:
        offsets[name] = file.tell()
        file.write(content)
    ending = file.tell().to_bytes(8, "little") + MARKER
    file.write(json.dumps(offsets).encode())
    # safetensors refuses an outline because of its size, which must therefore never be the right one by chance.
    if file.tell() + len(ending) == 8 + len(text) + sum(map(header.size_of, header.tensors)):
        file.write(b" ")
    file.write(ending)


def lay_out(tensors: dict[str, Any], metadata: dict[str, str] | None) -> Header:
    """The header for tensors of torch."""
    codes = {f"torch.{name}": code for code, name in DTYPES.items()}
    header = Header({}, metadata, {}, 0)
    for name, tensor in tensors.items():
        code, start = codes[str(tensor.dtype)], header.file_size
        shape = [*tensor.shape[:-1], 2 * tensor.shape[-1]] if code == "F4" else list(tensor.shape)
        header.file_size += tensor.numel() * tensor.element_size()
        header.tensors[name] = {"dtype": code, "shape": shape, "data_offsets": [start, header.file_size]}
    return header
