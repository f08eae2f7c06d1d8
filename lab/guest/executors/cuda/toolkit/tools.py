"""The open compiler and linker, and what else one stand-in toolkit is made of."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

DESCRIPTION = "lab.json"


class ToolFailed(Exception):
    """clang or lld has refused what the lab itself has written."""


@dataclass(frozen=True)
class Tools:
    """A toolkit's folder holds this record, so that its nvcc needs no variable."""

    home: str
    toolchain: str
    """The folder into which the lab installs clang and the headers that torch lacks. It may not be there yet."""
    cache: str
    cuda: str
    """The release that torch was built for, such as `12.8`."""
    capability: int
    """Of the card, such as 80."""
    roots: tuple[str, ...] = ()
    """Folders of source that get another name in each run."""

    @staticmethod
    def read(home: str) -> Tools:
        fields = json.loads(Path(home, DESCRIPTION).read_bytes())
        return Tools(**{**fields, "roots": tuple(fields["roots"])})

    def as_text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def is_installed(self) -> bool:
        return os.path.isdir(self.toolchain)

    @property
    def compiler(self) -> list[str]:
        zig = os.path.join(self.toolchain, "ziglang")
        return [f"{zig}/zig", "clang", "-resource-dir", f"{zig}/lib", "--target=x86_64-unknown-linux-gnu"]

    def clang(self, *arguments: object) -> None:
        _run([*self.compiler, *map(str, arguments)])

    def link(self, *arguments: object) -> None:
        _run([self.compiler[0], "ld.lld", *map(str, arguments)])


def _run(command: list[str]) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line.lower()]
        raise ToolFailed(errors[0] if errors else f"{command[1]} ended with code {done.returncode}")
