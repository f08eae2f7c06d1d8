"""The private functions of torch that the virtual GPU calls."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar, cast

import torch
from torch import _C
from torch.utils._python_dispatch import TorchDispatchMode

from ..reporting.own_errors import forwards_a_call

Function = TypeVar("Function", bound=Callable[..., Any])

storage_at = _C._construct_storage_from_data_pointer
set_conj, set_neg = _C._set_conj, _C._set_neg
takes_numbers_as_tensors = _C._should_allow_numbers_as_tensors
operators_with_a_kernel = _C._dispatch_get_registrations_for_dispatch_key
schema_named = _C._get_schema
is_deterministic = _C._get_deterministic_algorithms
without_torch_functions = _C.DisableTorchFunction
current_backward_pass = _C._current_graph_task_id
# A torch that is built without CUDA lacks these, and never gets the virtual GPU.
if torch.version.cuda:
    current_device, raw_stream = _C._cuda_getDevice, _C._cuda_getCurrentRawStream
    sync_debug_mode, memory_stats = _C._cuda_get_sync_debug_mode, _C._cuda_memoryStats
    observe_out_of_memory = _C._cuda_attach_out_of_memory_observer

_Key = _C.DispatchKey
_PYTHON_KEYS = (_Key.Python, _Key.PythonTLSSnapshot)
_AUTOGRAD_KEYS = (_Key.AutogradFunctionality, _Key.AutogradOther, _Key.AutogradNestedTensor, _Key.ADInplaceOrView)
# Nothing else turns this key off, and torch itself has no kernel behind it.
_MARK_OF_THE_LAB = _C._dispatch_key_parse("DeferredInit")
_KEYS_ABOVE_KERNELS = reduce(
    _C.DispatchKeySet.add,
    (_Key.AutocastCUDA, *_AUTOGRAD_KEYS, *_PYTHON_KEYS, _MARK_OF_THE_LAB),
    _C.DispatchKeySet(_Key.AutocastCPU),
)


class on_host:
    """Within this, torch calls are plain CPU code: no autograd, autocast, mode, subclass or default device sees them.

    It is a class, and not a generator, because every operator enters it.
    """

    __slots__ = ("_functions", "_keys")

    def __enter__(self) -> None:
        self._functions = _C.DisableTorchFunction()
        self._keys = _C._ExcludeDispatchKeyGuard(_KEYS_ABOVE_KERNELS)
        self._functions.__enter__()
        self._keys.__enter__()

    def __exit__(self, *error: object) -> None:
        self._keys.__exit__(*error)
        self._functions.__exit__(*error)


def is_on_host() -> bool:
    """Whether the lab itself makes the current call, within `on_host`."""
    return bool(_C._dispatch_tls_is_dispatch_key_excluded(_MARK_OF_THE_LAB))


def untraced(function: Function) -> Function:
    """Keep torch.compile out of a function, and out of all that it calls."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        return function

    # torch 2.6 can skip only one frame.
    def without_tracing(*args: Any, **kwargs: Any) -> Any:
        tracer = frames.set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            frames.set_eval_frame(tracer)

    frames.skip_code(without_tracing.__code__)
    return cast(Function, without_tracing)


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """Hands each of torch's operators to `handle`, also within `on_host`."""

    def __init__(self, handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        super().__init__()
        self._handle = handle

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch would import its compiler, which takes seconds."""
        return False

    @forwards_a_call
    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with _C._SetExcludeDispatchKeyGuard(_PYTHON_KEYS[0], False):  # noqa: SIM117
            with _C._SetExcludeDispatchKeyGuard(_PYTHON_KEYS[1], False), self:
                return function(*args, **kwargs)

    @untraced
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(operator, args, kwargs or {})


def schema_of(operator: Any) -> Any:
    return operator._schema


def unwrapped(operator: Any) -> Callable[..., Any]:
    """The same operator, without the cost of its Python wrapper."""
    return cast("Callable[..., Any]", operator._op)


def implementation_of(custom_operator: Any) -> Callable[..., Any]:
    """The function that `torch.library.custom_op` was given."""
    return cast("Callable[..., Any]", custom_operator._init_fn)


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether it is strided over a storage that has an address."""
    # The compiler's fake and functional tensors claim to be on a device.
    if type(tensor) is not torch.Tensor and type(tensor).__module__.startswith("torch._subclasses"):
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized or torch._is_functional_tensor(tensor)
    return bool(_C._has_storage(tensor) and not is_special)


def local_part_of(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's shard of a DTensor. Any other tensor is returned as it is."""
    return tensor if type(tensor) is torch.Tensor else getattr(tensor, "_local_tensor", tensor)


def parts_of(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The plain tensors that make up a sparse or nested one: its values, and then any indices."""
    if tensor.is_sparse:
        return [tensor._values(), tensor._indices()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
    return list(tensor.unbind()) if tensor.is_nested else [tensor]


def identity_of(storage: torch.UntypedStorage) -> int:
    return int(storage._cdata)


def storage_with(identity: int) -> torch.UntypedStorage | None:
    """None once its memory is freed. Its Python object must still exist."""
    return torch.UntypedStorage._new_with_weak_ptr(identity)


def as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return torch.Tensor._make_subclass(torch.Tensor, tensor)


def cpu_has_bfloat16() -> bool:
    return bool(torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def attention_on_the_cpu(*tensors: torch.Tensor, is_causal: bool, scale: float) -> Any:
    """Unlike the public function, it also returns the log-sum-exp."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*tensors, is_causal=is_causal, scale=scale)
