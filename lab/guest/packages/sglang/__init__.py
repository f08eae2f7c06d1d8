"""SGLang. Its Python and its Triton kernels run as they are.

Its kernels in CUDA C++ have references, both the operators of `sgl_kernel` and those that it compiles at first use.
"""

from __future__ import annotations

import os
from functools import partial
from types import ModuleType
from typing import Any

from ...imports import after_import, before_import
from ...settings import SETTINGS
from ...wrapping import before, replace, wrap
from ..call import Handler, Package

NAME = "SGLang"
# A step that takes a card a second may take the virtual one minutes. The run has a timeout of its own.
_LONGEST_WAIT = 86_400
_JIT_LOADERS = ("sglang.kernels.jit.utils.compile.loader", "sglang.jit_kernel.utils")


def _intercept(handle: Handler) -> None:
    if SETTINGS.card:
        for name in ("sgl_kernel", "sgl_kernel.flash_ops"):
            after_import(name, partial(_intercept_operators, handle))
        for loader in _JIT_LOADERS:
            after_import(loader, partial(_compile_nothing, handle))


def _intercept_operators(handle: Handler, loaded: ModuleType) -> None:
    from .. import compiled_operators
    from .operators import REFERENCES

    compiled_operators.intercept(NAME, "sgl_kernel", REFERENCES, handle)


def _compile_nothing(handle: Handler, loader: ModuleType) -> None:
    from .jit import JitModule

    def load_jit(name: str, /, *settings: str, **options: Any) -> JitModule:
        return JitModule(handle, name, settings)

    replace(loader, "load_jit", load_jit)


def _stand_in() -> None:
    limits = dict.fromkeys(("SGLANG_WARMUP_TIMEOUT", "SGLANG_HEALTH_CHECK_TIMEOUT"), str(_LONGEST_WAIT))
    before_import("sglang", lambda module: os.environ.update(limits))
    after_import("sglang.srt.server_args", _watch_arguments)
    after_import("sglang.srt.model_executor.model_runner", _adapt_runner)
    after_import("sglang.kernels.ops.moe.moe_fused_gate", _make_up_routing)
    after_import("sglang.srt.distributed.device_communicators.pynccl", _use_torchs_nccl)
    after_import("sglang.srt.distributed.parallel_state", _share_no_memory)
    after_import("sglang.srt.layers.flashinfer_comm_fusion", _fuse_no_all_reduce)
    after_import("sglang.srt.distributed.device_communicators.triton_symm_mem_ag", _gather_through_nccl)


def _watch_arguments(module: ModuleType) -> None:
    before(
        module.ServerArgs, "resolve_once" if hasattr(module.ServerArgs, "resolve_once") else "__post_init__", _prepare
    )


def _prepare(arguments: Any) -> None:
    from ..serving import starting

    replicas = 1 if getattr(arguments, "enable_dp_attention", False) else arguments.dp_size
    starting.prepare(arguments, arguments.model_path, arguments.tp_size * getattr(arguments, "pp_size", 1) * replicas)


def _adapt_runner(module: ModuleType) -> None:
    from ..serving import warm_up

    warm_up.mark(module.ModelRunner, *{"init_cuda_graphs", "init_device_graphs"} & set(vars(module.ModelRunner)))


def _make_up_routing(gate: ModuleType) -> None:
    from ..serving import triton_choices

    wrap(gate, "moe_fused_gate", triton_choices.route)


def _use_torchs_nccl(pynccl: ModuleType) -> None:
    from ..serving import nccl

    nccl.take_over(pynccl.PyNcclCommunicator, all_reduce="outplace_all_reduce", all_reduce_in_place="all_reduce")


def _share_no_memory(parallel_state: ModuleType) -> None:
    """Its faster all-reduces map each other's memory. Without them it uses NCCL, as on cards without peer access."""
    wrap(parallel_state, "set_custom_all_reduce", lambda original, enable: original(False))
    parallel_state.set_custom_all_reduce(False)


def _fuse_no_all_reduce(module: ModuleType) -> None:
    """Its workspace is such shared memory too. It does without FlashInfer's kernels if it cannot import them."""
    replace(module, "_flashinfer_comm", None)


def _gather_through_nccl(module: ModuleType) -> None:
    """It gathers the logits in such memory too, and falls back on NCCL if it gets no buffer."""
    replace(module.MultimemAllGatherer, "_build", lambda gatherer, logits: None)


PACKAGE = Package(NAME, intercept=_intercept, stand_in=_stand_in)
