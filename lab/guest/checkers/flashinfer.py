"""The FlashInfer checker. It compares the workspace that trtllm-gen attention is handed with the size that it is told.

The native code cuts its buffers out of the workspace by the declared size, and never asks the tensor.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from ..imports import after_import
from ..kernels.call import KernelCall
from ..kernels.flashinfer import NativeModule
from ..reporting import cannot_follow, found, note
from .host_code import card_in_use, leave_uncomputed, report_host_code_only

# The package ships the source that it compiles, which names each function's arguments.
LAUNCHER_SOURCE = "trtllm_fmha_kernel_launcher.cu"


def prepare() -> None:
    after_import("flashinfer.version", _skip_torch_extension)
    after_import("flashinfer.jit.core", lambda core: setattr(core.JitSpec, "build_and_load", _refuse))
    after_import("flashinfer.jit.cubin_loader", lambda loader: setattr(loader, "setup_cubin_loader", lambda _: None))
    after_import("flashinfer.jit.attention.modules", _stand_in_for_launcher)


def _skip_torch_extension(module: ModuleType) -> None:
    """tvm_ffi, which FlashInfer imports next, would compile one."""
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")


def _refuse(spec: Any, *args: Any, **kwargs: Any) -> NoReturn:
    cannot_follow(f"the FlashInfer checker knows only trtllm-gen attention, not the module {spec.name}")


def _stand_in_for_launcher(modules: ModuleType) -> None:
    vars(modules)["gen_trtllm_gen_fmha_module"] = lambda *args, **kwargs: _Recipe()


class _Recipe:
    """What FlashInfer would build the launcher from."""

    def build_and_load(self) -> NativeModule:
        return NativeModule(_Launcher())

    def get_library_path(self) -> str:
        return ""

    def get_library_paths(self) -> list[str]:
        return []

    def __getattr__(self, name: str) -> NoReturn:
        cannot_follow(f"the FlashInfer checker builds nothing, so a module has no `{name}`")


class _Launcher:
    """Has every function that the native module could have. `check` takes their calls."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args: cannot_follow("FlashInfer's real kernels need a GPU")


def check(call: KernelCall) -> None:
    function, args = call.name, call.args
    names = _parameters(function)
    if len(names) != len(args) or not {"workspace_buffer", "workspace_size"} <= set(names):
        cannot_follow(f"the FlashInfer checker does not know {function} with {len(args)} arguments")
    if card_in_use().capability[0] != 10:
        cannot_follow(f"FlashInfer's {function} needs an SM100 card; `--card b200` makes the virtual GPU one")
    report_host_code_only(call)
    given = dict(zip(names, args))
    workspace, declared = given["workspace_buffer"], given["workspace_size"]
    real = workspace.untyped_storage().nbytes() - workspace.storage_offset() * workspace.element_size()
    if declared > real:
        note("This is a lead, not the crash: whether a kernel reaches past the real workspace was not checked.")
        message = f"{function} is told that its workspace has {declared} bytes, but it has {real}"
        found("illegal-address", message, argument="workspace_buffer")
    leave_uncomputed(call, given.get("out"), given.get("lse"))


@cache
def _parameters(function: str) -> list[str]:
    source = Path(sys.modules["flashinfer.jit.env"].FLASHINFER_CSRC_DIR, LAUNCHER_SOURCE)
    declared = source.is_file() and re.search(rf"\bvoid {function}\(([^)]*)\)", source.read_text("utf-8"))
    # A comma inside a template's brackets separates no parameters.
    return re.findall(r"(\w+)\s*(?:,|$)", re.sub(r"<[^<>]*>", "", declared[1])) if declared else []
