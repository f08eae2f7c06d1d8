"""FlashInfer. The checker replaces the native modules that servers use; the package's Python layer stays real.

vLLM and SGLang skip parts of that layer and call a module's `plan` themselves, so the contract is held at the modules.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ...imports import after_import
from ...reporting import unsupported
from ...wrapping import replace
from ..call import KernelCall, Package
from . import modules
from .native import IN_THE_CUTE_DSL, NAME, intercept


def _stand_in() -> None:
    after_import("flashinfer.version", _skip_other_compilers)
    after_import("flashinfer.jit.core", _build_nothing)
    after_import("flashinfer.jit.cubin_loader", _download_nothing)
    for recipes in ("flashinfer.jit.attention.modules", "flashinfer.jit.attention.pytorch"):
        after_import(recipes, _stand_in_for_launcher)


def _check(call: KernelCall) -> Any:
    from inspect import signature

    from ..contracts import own_failures_are_unsupported
    from ..serving import launching
    from . import delta_rule, fused_experts, layers, paged_attention, planning, ragged_attention, tables, trtllm

    known: dict[str, Callable[[modules.Call], Any]] = {
        "BatchDecodeWithPagedKVCachePlan": planning.plan_decode,
        "BatchPrefillWithKVCachePlan": planning.plan_prefill,
        "BatchPrefillWithKVCacheSM90Plan": planning.plan_hopper_prefill,
        "BatchDecodeWithPagedKVCacheRun": paged_attention.run,
        "BatchPrefillWithPagedKVCacheRun": paged_attention.run,
        "BatchPrefillWithPagedKVCacheSM90Run": paged_attention.run,
        "BatchPrefillWithRaggedKVCacheRun": ragged_attention.run,
        "append_paged_kv_cache": tables.append,
        "block_sparse_indices_to_vector_sparse_offsets": tables.pages_to_offsets,
        "segment_packbits": tables.pack_masks,
        "trtllm_paged_attention_context": trtllm.run,
        "trtllm_paged_attention_decode": trtllm.run,
    }
    function: Any = call.function
    if call.name in IN_THE_CUTE_DSL:
        reference: Any = delta_rule.prefill if call.name == "chunk_gated_delta_rule" else fused_experts.forward
        return launching.run(NAME, reference, signature(function).bind(*call.args, **call.kwargs).arguments)
    if function.symbol in layers.REFERENCES:
        return launching.run(NAME, layers.REFERENCES[function.symbol], function.bind(call).arguments)
    if function.symbol not in known:
        unsupported(f"the FlashInfer checker does not know {function.symbol}")
    with own_failures_are_unsupported(NAME, function.symbol):
        return known[function.symbol](function.bind(call))


def _skip_other_compilers(module: ModuleType) -> None:
    """tvm_ffi, which FlashInfer imports next, would compile an extension, and its norms would use the CuTe DSL."""
    os.environ["FLASHINFER_USE_CUDA_NORM"] = "1"
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")


def _build_nothing(core: Any) -> None:
    if hasattr(core, "JitSpec"):
        replace(core.JitSpec, "build_and_load", lambda spec, *_: modules.load(spec.name, getattr(spec, "sources", ())))
    else:
        replace(core, "load_cuda_ops", lambda name, sources, *args, **kwargs: modules.load(name, sources))


def _download_nothing(loader: Any) -> None:
    def refuse(source: object, *args: Any, **kwargs: Any) -> NoReturn:
        file = os.path.basename(str(source))
        unsupported(f"the FlashInfer checker does not know the prebuilt kernels that need {file}")

    replace(loader, "setup_cubin_loader", lambda library: None)
    replace(loader, "download_file", refuse)


def _stand_in_for_launcher(recipes: ModuleType) -> None:
    """The real recipe would first download a list of the prebuilt kernels."""
    for name in ("gen_trtllm_gen_fmha_module", "trtllm_gen_fmha_module"):
        if hasattr(recipes, name):
            setattr(recipes, name, lambda *args, **kwargs: modules.LauncherRecipe())


PACKAGE = Package(NAME, intercept=intercept, stand_in=_stand_in, let_import=_stand_in, check=_check)
