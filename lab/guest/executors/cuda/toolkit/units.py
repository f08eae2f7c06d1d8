"""A unit is the device code of one source file, as LLVM IR. It takes the place of the fat binary in an object file."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import re
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

# `device/native/symbols.c` knows a unit by these bytes.
_MAGIC = b"LAB-UNIT"


class Source(NamedTuple):
    path: str
    """As a finding shows it."""
    text: str


class Contents(NamedTuple):
    ir: str
    sources: dict[str, Source]
    """By their paths in the IR. A build's folder may be gone by the time that a finding quotes a line."""


@dataclass(frozen=True)
class Unit:
    """As bytes it is a string of C, so that it can also take the place of PTX."""

    architecture: int
    """0 if none of the architectures that nvcc was asked for runs on the card."""
    digest: str
    packed: bytes = field(compare=False, repr=False)

    @staticmethod
    def of(contents: Contents, architecture: int) -> Unit:
        packed = base64.b64encode(zlib.compress(json.dumps(contents).encode(), level=1))
        return Unit(architecture, hashlib.sha256(packed).hexdigest(), packed)

    @staticmethod
    def from_bytes(data: bytes) -> Unit:
        architecture, digest, packed = data.removeprefix(_MAGIC).split(b" ")
        return Unit(int(architecture), digest.decode(), packed)

    def as_bytes(self) -> bytes:
        return b"%s%d %s %s" % (_MAGIC, self.architecture, self.digest.encode(), self.packed)

    @cached_property
    def contents(self) -> Contents:
        ir, sources = json.loads(zlib.decompress(base64.b64decode(self.packed)))
        return Contents(ir, {name: Source(*each) for name, each in sources.items()})


def file_named_by(node: str) -> str:
    """The path in a `DIFile`."""
    name, folder = re.findall(r'"([^"]*)"', node)[:2]
    escaped = os.path.normpath(os.path.join(folder, name)).encode()
    return os.fsdecode(re.sub(rb"\\([0-9A-F]{2})", lambda found: bytes.fromhex(found[1].decode()), escaped))
