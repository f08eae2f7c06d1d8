"""vLLM. Its Python and its Triton kernels run as they are, and its compiled operators have references."""

from __future__ import annotations

import math
import os
from functools import partial
from types import ModuleType
from typing import Any

from ...imports import after_import, before_import
from ...settings import SETTINGS
from ...wrapping import before, replace, wrap
from ..call import Handler, Package

NAME = "vLLM"
_LONGEST_WAIT = 86_400
_LIBRARIES = (
    *("_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch"),
    *("vllm_flash_attn._vllm_fa2_C", "vllm_flash_attn._vllm_fa3_C"),
)


def _intercept(handle: Handler) -> None:
    for name in _LIBRARIES if SETTINGS.card else ():
        after_import(f"vllm.{name}", partial(_intercept_operators, handle))


def _intercept_operators(handle: Handler, loaded: ModuleType) -> None:
    from .. import compiled_operators
    from .operators import REFERENCES

    compiled_operators.intercept(NAME, "vllm", REFERENCES, handle)


def _stand_in() -> None:
    before_import("vllm", _keep_apart_from_real_runs)
    after_import("vllm.engine.arg_utils", lambda module: before(module.EngineArgs, "create_engine_config", _prepare))
    after_import("vllm.v1.worker.gpu_worker", _mark_warm_up)
    after_import("vllm.model_executor.layers.logits_processor", _watch_logits)
    after_import("vllm.v1.worker.gpu_model_runner", _allow_huge_host_tensors)
    after_import("vllm.v1.worker.gpu.sample.gumbel", _make_up_tokens)
    after_import("vllm.v1.sample.ops.topk_topp_triton", _filter_without_values)
    after_import("vllm.distributed.device_communicators.pynccl", _use_torchs_nccl)
    after_import("vllm.distributed.parallel_state", _share_no_memory)
    after_import("vllm.distributed.device_communicators.flashinfer_all_reduce", _fuse_no_all_reduce)


def _keep_apart_from_real_runs(vllm: ModuleType) -> None:
    """It would report the virtual card to its makers, and leave what it has compiled for real cards to use."""
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    # In a container there is no such folder of the run's own, and nothing outlasts the run.
    if folder := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        os.environ["VLLM_CACHE_ROOT"] = os.path.join(folder, "vllm")
    # A step that takes a card a second may take the virtual one minutes. The run has a timeout of its own.
    for limit in ("VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "VLLM_ENGINE_READY_TIMEOUT_S"):
        os.environ[limit] = str(_LONGEST_WAIT)


def _prepare(arguments: Any, /, *args: Any, **kwargs: Any) -> None:
    from ..serving import starting

    sizes = (getattr(arguments, f"{way}_parallel_size", 1) for way in ("tensor", "pipeline", "data"))
    starting.prepare(arguments, arguments.model, math.prod(sizes))


def _mark_warm_up(module: ModuleType) -> None:
    from ..serving import warm_up

    warm_up.mark(module.Worker, "determine_available_memory", "compile_or_warm_up_model")


def _watch_logits(module: ModuleType) -> None:
    from ..serving import warm_up

    wrap(module.LogitsProcessor, "forward", warm_up.compute_logits)


def _allow_huge_host_tensors(module: ModuleType) -> None:
    """To learn the strides of a hybrid model's cache, it allocates one as large on the host."""
    from ...torch_ops.missing.on_the_host import map_huge_tensors

    before(module.GPUModelRunner, "initialize_kv_cache", lambda *args, **kwargs: map_huge_tensors())


def _make_up_tokens(gumbel: ModuleType) -> None:
    from ..serving import triton_choices

    wrap(gumbel, "gumbel_sample", triton_choices.sample)


def _filter_without_values(filters: ModuleType) -> None:
    from ..serving import triton_choices

    wrap(filters, "apply_top_k_top_p_triton", triton_choices.choose)


def _use_torchs_nccl(pynccl: ModuleType) -> None:
    from ..serving import nccl

    nccl.take_over(pynccl.PyNcclCommunicator, all_reduce="all_reduce")


def _share_no_memory(parallel_state: ModuleType) -> None:
    """Its faster all-reduces map each other's memory. Without them it uses NCCL, as on cards without peer access."""
    os.environ.update(VLLM_ALLREDUCE_USE_SYMM_MEM="0", VLLM_ALLREDUCE_USE_FLASHINFER="0")
    wrap(parallel_state, "set_custom_all_reduce", lambda original, enable: original(False))
    parallel_state.set_custom_all_reduce(False)


def _fuse_no_all_reduce(module: ModuleType) -> None:
    """Its workspace is such shared memory too."""
    for name in {"get_fi_ar_workspace", "get_fi_ar_quant_workspace"} & set(vars(module)):
        replace(module, name, lambda *args, **kwargs: None)


PACKAGE = Package(NAME, intercept=_intercept, stand_in=_stand_in)
