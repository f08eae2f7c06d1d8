"""Reads nvcc's command line. Options that only tune a card's code, or nvcc's messages, are dropped."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_LONG_NAMES = {
    "output-file": "o", "include-path": "I", "system-include": "isystem", "pre-include": "include", "define-macro": "D",
    "undefine-macro": "U", "library": "l", "library-path": "L", "compiler-options": "Xcompiler",
    "linker-options": "Xlinker", "generate-code": "gencode", "gpu-architecture": "arch", "gpu-code": "code",
    "dependency-output": "MF", "dependency-target-name": "MT", "options-file": "optf", "optimize": "O", "compile": "c",
    "device-c": "dc", "device-link": "dlink", "generate-dependencies-with-compile": "MD", "version": "V",
    "generate-nonsystem-dependencies-with-compile": "MMD", "compiler-bindir": "ccbin", "preprocess": "E",
}  # fmt: skip
_TAKING_A_VALUE = frozenset({
    "o", "I", "isystem", "include", "D", "U", "l", "L", "Xcompiler", "Xlinker", "gencode", "arch", "code", "MF", "MT",
    "optf", "O", "std", "x", "ccbin", "Xptxas", "ptxas-options", "Xcudafe", "Xfatbin", "Xnvlink", "t", "threads",
    "maxrregcount", "default-stream", "cudart", "diag-suppress", "diag-warn", "diag-error", "Werror", "rdc",
    "relocatable-device-code", "fmad", "ftz", "prec-div", "prec-sqrt", "m", "split-compile", "keep-dir", "compress-mode",
})  # fmt: skip
_OTHER_OUTPUTS = frozenset({"ptx", "cubin", "fatbin", "optix-ir", "cuda", "E", "M", "MM", "lib", "dryrun"})
# Of what is meant for the host's compiler, these change what the source means.
_HOST_OPTIONS = re.compile(
    r"-[DUI].+|-std=.+|-fvisibility.*|-m(arch=.+|avx.*|sse.*|f16c|fma)|-f(no-)?(rtti|exceptions)"
)


@dataclass
class Options:
    inputs: list[str] = field(default_factory=list)
    values: dict[str, list[str]] = field(default_factory=dict)
    """By each option's short name. One that takes no value has an empty one."""

    def last(self, name: str) -> str | None:
        return self.values[name][-1] if name in self.values else None

    def listed(self, name: str) -> list[str]:
        return [each for value in self.values.get(name, ()) for part in value.split(",") for each in shlex.split(part)]

    @property
    def other_output(self) -> str | None:
        return next((name for name in self.values if name in _OTHER_OUTPUTS), None)

    @property
    def for_clang(self) -> list[str]:
        flags = [f"-std={self.last('std') or 'c++17'}".replace("=c++", "=gnu++")]
        for name in ("I", "isystem", "include", "D", "U"):
            flags += [word for value in self.values.get(name, ()) for word in (f"-{name}", value)]
        if self.last("default-stream") == "per-thread":
            flags.append("-DCUDA_API_PER_THREAD_DEFAULT_STREAM")
        return [*flags, *filter(_HOST_OPTIONS.fullmatch, self.listed("Xcompiler"))]

    def architecture(self, card: int, default: int) -> int | None:
        """That of the code which the card would run, as in 80. None if it would find none."""
        pairs = [re.findall(r"arch=(\w+).*?code=(.*)", each) for each in self.values.get("gencode", ())]
        arch = (self.last("arch") or ("" if pairs else f"sm_{default}")).replace("native", f"sm_{card}")
        if arch.startswith("all"):
            return card
        if arch:
            pairs.append([(arch, self.last("code") or f"{arch},{arch.replace('sm', 'compute')}")])
        usable = [
            (kind == "sm", int(re.findall(r"\d+", virtual)[0]))
            for each in pairs
            for virtual, codes in each
            for kind, number, suffix in re.findall(r"(sm|compute|lto)_(\d+)([af]?)", codes)
            if _runs_on(card, int(number), suffix, is_binary=kind != "compute")
        ]
        return max(usable)[1] if usable else None


def _runs_on(card: int, number: int, suffix: str, *, is_binary: bool) -> bool:
    if suffix == "a":
        return number == card
    return number <= card and (number // 10 == card // 10 or not (is_binary or suffix))


def parse(arguments: Sequence[str]) -> Options:
    options = Options()
    for name, value in _pairs(iter(arguments)):
        if name is None:
            options.inputs.append(value)
        else:
            options.values.setdefault(name, []).append(value)
    return options


def _pairs(words: Iterator[str]) -> Iterator[tuple[str | None, str]]:
    for word in words:
        if not word.startswith("-"):
            yield None, word
            continue
        name, equals, value = word.lstrip("-").partition("=")
        name = _LONG_NAMES.get(name, name)
        is_known = name in _TAKING_A_VALUE or word.startswith("--") or name in ("lineinfo", "lib", "link", "lto")
        if not is_known and (joined := re.fullmatch(r"-([IDULlO]|isystem)(.+)", word)):
            name, value = joined.groups()
        elif name in _TAKING_A_VALUE and not equals:
            value = next(words, "")
        if name == "optf":
            yield from _pairs(iter(shlex.split(Path(value).read_text())))
        else:
            yield name, value
