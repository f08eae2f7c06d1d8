"""What an operator does in the place of computing: it checks its indices, and gives its results their shapes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ...device.host import CPU, host_alias, map_tensors, quick_alias, tensors_in
from ...device.launch import report_missing_values, report_uninitialised
from ...device.marks import origin_of_marks
from ...device.tensors import allocation_of, forget_values, has_values, is_huge, restore_values
from ...internals.torch_names import has_memory
from ...reporting import CheckerFinding, UnsupportedCall
from .. import failures, traits
from ..indices import count_selected
from ..kernels import RULES
from ..results import Layout
from ..schemas import Call, Schema
from . import choices, stand_ins
from .limits import FEWEST_WEIGHTS, overwrites_without_values

Allocate = Callable[[Any, Any, torch.dtype, torch.device], torch.Tensor]

_META = torch.device("meta")
_MOST_SHAPES = 10_000
# The elements of a mask without values are made up only for a mask of at most this size.
_MOST_MASK_ELEMENTS = 1 << 24

_known_shapes: dict[object, Any] = {}


def makes_a_huge_tensor(schema: Schema, call: Call, allocated_bytes: int) -> bool:
    """`allocated_bytes` are what a probe of the call has allocated."""
    written = [tensor for tensor in schema.written(call) if has_memory(tensor) and tensor is not schema.indexed(call)]
    if any(overwrites_without_values(schema, tensor) for tensor in written):
        return True
    if not is_huge(torch.float32, allocated_bytes):
        return False
    try:
        made = tensors_in(_run_on_meta(schema, _on_meta(call)))
    except Exception:
        # Its shapes depend on values, which the CPU kernel has.
        return False
    return any(is_huge(tensor.dtype, tensor.numel()) for tensor in made)


def check_indices(schema: Schema, call: Call) -> None:
    """This reads the indices, and of the other tensors only their shapes."""
    for tensor in schema.indices(call):
        if origin := origin_of_marks(tensor):
            report_uninitialised(f"an index of {schema} comes from", origin)
    if schema.base == "_assert_async":
        stand_ins.report_read()
    if schema.base in RULES:
        RULES[schema.base](schema.named(call.map_tensors(host_alias)))
    if has_indices_to_check(schema, call):
        failures.report_bad_index(schema, call.map_tensors(host_alias))


def has_indices_to_check(schema: Schema, call: Call) -> bool:
    mask = schema.named(call).get("mask")
    return bool(schema.addresses(call)) if mask is None else has_values(mask)


def leave_without_values(schema: Schema, call: Call, result: Any) -> None:
    """In a graph's replay, the call and its result are aliases on the host."""
    outputs = [tensor for tensor in schema.outputs(call, result) if has_memory(tensor)]
    if schema.base in traits.DECIDED_BY_STAND_INS:
        return
    indices = choices.indices_among(schema, outputs)
    numbers = [None] * len(outputs) if indices is not None else stand_ins.of_the_outputs(schema, call, outputs)
    may_be_masked = choices.may_mask(schema, call)
    for tensor, number in zip(outputs, numbers):
        if tensor is indices:
            restore_values(tensor)
            choices.make_up(schema, call, tensor)
        elif tensor.numel():
            allocation = allocation_of(tensor)
            forget_values(allocation, number)
            allocation.may_be_masked = may_be_masked
            if allocation.card is None and tensor.numel() < FEWEST_WEIGHTS:
                # The lab does not see a pickle, or another process, read the host's memory.
                quick_alias(tensor).copy_(stand_ins.stand_in_for(tensor))


def results_by_shape(schema: Schema, call: Call, device: torch.device, allocate: Allocate) -> Any:
    """For operators on the host, and those whose CUDA code cannot be run to its end, such as all that call cuBLAS."""
    if schema.base in traits.DECIDED_BY_STAND_INS:
        return _from_stand_ins(schema, call, device, allocate)
    written = schema.written(call)
    try:
        layouts = _layouts_of_results(schema, _with_masks_as_indices(schema, call))
    except (CheckerFinding, UnsupportedCall):
        raise
    except Exception as error:
        has_no_meta_kernel = isinstance(error, NotImplementedError)
        report_missing_values(str(schema) if has_no_meta_kernel else f"{schema} ({failures.first_line(error)})")

    def made(layout: Any) -> Any:
        if type(layout) is Layout:
            return allocate(*layout[:3], device if layout.device == _META else layout.device)
        if type(layout) is _Written:
            tensor = written[layout.position]
            return tensor if tensor.shape == layout.shape else tensor.resize_(layout.shape)
        return type(layout)(map(made, layout)) if isinstance(layout, (list, tuple)) else layout

    return made(layouts)


class _Written:
    """A result that is one of the call's own arguments."""

    def __init__(self, position: int, shape: torch.Size) -> None:
        self.position, self.shape = position, shape


def _layouts_of_results(schema: Schema, call: Call) -> Any:
    """Many meta kernels are written in Python, and are slow."""
    key = schema.name, schema.signature(call)
    if key not in _known_shapes:
        if len(_known_shapes) >= _MOST_SHAPES:
            _known_shapes.clear()
        meta_call = _on_meta(call)
        result = _run_on_meta(schema, meta_call)
        positions = {id(tensor): position for position, tensor in enumerate(schema.written(meta_call))}
        _known_shapes[key] = map_tensors(
            lambda meta: (
                _Written(positions[id(meta)], meta.shape)
                if id(meta) in positions
                else Layout(meta.shape, meta.stride(), meta.dtype, meta.device)
            ),
            result,
        )
    return _known_shapes[key]


def _on_meta(call: Call) -> Call:
    is_on_a_card = any(tensor.is_cuda for tensor in tensors_in(call))

    def meta(tensor: torch.Tensor) -> torch.Tensor:
        # A card's kernel takes such a tensor by value, as it takes the seed of a dropout.
        if is_on_a_card and tensor.is_cpu and not tensor.dim() and tensor is not call.args[0]:
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)

    meta_call = call.map_tensors(meta)
    return Call(meta_call.args, {**meta_call.kwargs, "device": _META}) if "device" in meta_call.kwargs else meta_call


def _run_on_meta(schema: Schema, meta_call: Call) -> Any:
    if schema.base == "_convolution":
        # Only the public operator has a meta kernel. It lacks the last arguments, which are cuDNN's settings.
        return torch.convolution(*meta_call.args[: schema.names.index("benchmark")])
    if schema.base == "masked_select":
        return meta_call.args[0].new_empty(len(meta_call.args[1]))
    if schema.base in traits.MATRIX_PRODUCTS and "out_dtype" in schema.names:
        *matrices, dtype = meta_call.args
        result = getattr(torch, schema.base)(*matrices).to(dtype)
        return meta_call.kwargs["out"].resize_(result.shape) if "out" in meta_call.kwargs else result
    if not schema.takes_numbers_as_tensors:
        meta_call = schema.with_numbers_as_tensors(meta_call)
    return schema.operator(*meta_call.args, **meta_call.kwargs)


def _with_masks_as_indices(schema: Schema, call: Call) -> Call:
    """A meta kernel cannot count the elements of a mask, so it gets as many indices in the mask's place."""
    if schema.base == "masked_select":
        mask = call.args[1]
        mask = _values_of(mask).expand(torch.broadcast_tensors(_on_meta(call).args[0], mask.to(_META))[0].shape)
        return schema.with_argument(call, "mask", _positions(mask))
    if schema.base not in ("index", "_index_put_impl_"):
        return call
    indices: list[torch.Tensor | None] = []
    for each in call.args[1]:
        if each is None or each.dtype not in (torch.bool, torch.uint8):
            indices.append(each)
            continue
        if each.shape != call.args[0].shape[len(indices) : len(indices) + each.dim()]:
            raise IndexError(f"the mask's shape {list(each.shape)} does not match {list(call.args[0].shape)}")
        indices += [_positions(_values_of(each))] * each.dim()
    return schema.with_argument(call, "indices", indices)


def _positions(mask: torch.Tensor) -> torch.Tensor:
    return torch.empty(count_selected(mask, mask.numel()), dtype=torch.int64, device=_META)


def _values_of(tensor: torch.Tensor) -> torch.Tensor:
    return host_alias(tensor) if has_values(tensor) else stand_ins.read(tensor)


def _from_stand_ins(schema: Schema, call: Call, device: torch.device, allocate: Allocate) -> Any:
    """Whichever elements a mask holds, their positions are legal indices."""
    on_the_host = call.map_tensors(_values_of)
    if schema.base == "equal":
        left, right = on_the_host.args
        first = (slice(1),) * left.dim()
        return left.shape == right.shape and torch.equal(left[first], right[first])
    if schema.may_resize or len(_positions(on_the_host.args[0])) > _MOST_MASK_ELEMENTS:
        report_missing_values(str(schema))
    mask = on_the_host.args[0]
    values = mask.nonzero() if len(_positions(mask)) else torch.empty(0, mask.dim(), dtype=torch.int64, device=CPU)
    result = allocate(values.shape, values.stride(), values.dtype, device)
    quick_alias(result).copy_(values)
    return result
