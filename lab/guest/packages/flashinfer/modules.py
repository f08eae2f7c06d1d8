"""Stand-ins for FlashInfer's native modules.

The package ships the source that it compiles, and writes each module's settings into a header. These name a function's
arguments, so the checker follows any release without knowing its number.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from ...reporting import unsupported
from ..call import KernelCall
from .native import NativeModule

_LAUNCHER = "trtllm_fmha_kernel_launcher.cu"
_KNOWN_FILES = {
    *("batch_decode.cu", "batch_prefill.cu", "batch_prefill_paged.cu", "batch_prefill_sm90.cu"),
    *("page.cu", "quantization.cu", "cascade.cu", "norm.cu", "rope.cu", "sampling.cu", _LAUNCHER),
}
_EXPORT = re.compile(r'(?:EXPORT_TYPED_FUNC\(|m\.def\(")\s*(\w+)"?,\s*&?(?:\w+::)*(\w+)\)')


@dataclass(frozen=True)
class Call:
    """A call of a native function, with its arguments by their names in the source."""

    symbol: str
    arguments: dict[str, Any]
    source: str
    """All the source of the function's module, without comments."""
    tables: dict[str, tuple[Any, bool]] = field(default_factory=dict, init=False)
    """The tensors of indices that have been read, as arrays, each with whether it has uninitialised entries."""

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.arguments.get(name, default)

    def setting(self, name: str) -> str:
        """A constant or a type that the module would be compiled with. Empty if it has none of that name."""
        return _setting(name, self.source)

    def require_only(self, known: Collection[str]) -> None:
        """Any other argument must be turned off."""
        for name, value in self.arguments.items():
            if name not in known and not (value is None or (isinstance(value, (int, float)) and value == 0)):
                self.unsupported(f"the argument {name}")

    def unsupported(self, what: str) -> NoReturn:
        unsupported(f"the FlashInfer checker does not support {self.symbol} with {what}")


def load(name: str, sources: Iterable[str | Path]) -> NativeModule:
    files = list(map(Path, sources))
    main = next((file for file in files if file.name in _KNOWN_FILES), None)
    if main is None:
        unsupported(f"the FlashInfer checker does not know the module {name}")
    headers = [*main.parent.glob("*_config.inc"), *main.parent.glob("batch_prefill_paged.cuh")]
    return NativeModule(_Module("\n".join(map(_without_comments, [main, *headers, *files]))))


@cache
def shipped_header(name: str) -> str:
    return _without_comments(Path(sys.modules["flashinfer.jit.env"].FLASHINFER_INCLUDE_DIR, "flashinfer", name))


class LauncherRecipe:
    """What FlashInfer would build the launcher of its trtllm-gen kernels from."""

    def build_and_load(self) -> NativeModule:
        return load("fmha_gen", [Path(sys.modules["flashinfer.jit.env"].FLASHINFER_CSRC_DIR, _LAUNCHER)])

    def get_library_path(self) -> str:
        return ""

    def get_library_paths(self) -> list[str]:
        return []

    def __getattr__(self, name: str) -> NoReturn:
        unsupported(f"the FlashInfer checker builds nothing, so a module has no `{name}`")


class _Module:
    """Has every function that the native module could have."""

    def __init__(self, source: str) -> None:
        self._source, self._symbols = source, dict(_EXPORT.findall(source))

    def __getattr__(self, name: str) -> _Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Function(self._symbols.get(name, name), self._source)


@dataclass(frozen=True)
class _Function:
    symbol: str
    source: str

    def __call__(self, *args: Any) -> NoReturn:
        unsupported("FlashInfer's real kernels need a GPU")

    def bind(self, call: KernelCall) -> Call:
        names = _parameters(self.symbol, self.source)
        if call.kwargs or len(names) != len(call.args):
            unsupported(f"the FlashInfer checker does not know {self.symbol} with {len(call.args)} arguments")
        return Call(self.symbol, dict(zip(names, call.args)), self.source)


@cache
def _setting(name: str, source: str) -> str:
    defined = re.search(rf"(?:using|constexpr \w+) {name} = ([^;]*);", source)
    return re.sub(r"^cutlass_dtype_t<(.*)>$", r"\1", defined[1]) if defined else ""


@cache
def _parameters(symbol: str, source: str) -> list[str]:
    defined = re.search(rf"\b{symbol}\(([^()]*)\)\s*\{{", source)
    if not defined:
        return []
    added = re.search(r"#define ADDITIONAL_FUNC_PARAMS(.*)", source)
    listed = defined[1].replace("ADDITIONAL_FUNC_PARAMS", added[1] if added else "")
    # A comma inside a template's brackets separates no parameters.
    parameters = re.sub(r"<[^<>]*>", " ", listed).split(",")
    return [re.findall(r"\w+", parameter.partition("=")[0])[-1] for parameter in parameters]


def _without_comments(file: Path) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", "", file.read_text("utf-8"), flags=re.DOTALL)
