"""Compares the virtual GPU with torch's own OpInfo database. `virtual_gpu.py` runs this inside an environment.

Arguments: a dtype such as `float32`, `errors`, or `missing-cuda` or `missing-cpu` for floats without values on that
device; a slice such as `0/4`; and optionally the names of operators.
It prints a line for each case that does not agree, and then the counts as JSON.
"""

import itertools
import json
import re
import sys
import unittest
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES = 6
# For a case in which torch itself does not do what its database says. It counts as a miss.
SAME_ON_A_CARD = "the same on a card"
# Without values these read a stand-in, or return what only a backward pass needs, whose shape depends on the kernel.
NOT_COMPARABLE = re.compile(r"nonzero|argwhere|masked_select|to_sparse|tensor_overload|native_batch_norm")


def copy_to_cpu(tensor: torch.Tensor) -> torch.Tensor:
    """Some operators read the storage around a view, so all of it is copied."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return tensor.cpu()
    copy = torch.empty(0, dtype=tensor.dtype)
    return copy.set_(tensor.untyped_storage().cpu(), tensor.storage_offset(), tensor.shape, tensor.stride())


def on_cpu(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return copy_to_cpu(value.detach()).requires_grad_(value.requires_grad)
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return "cpu"
    return value


def in_float32(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
        return value.detach().cpu().float().requires_grad_(value.requires_grad)
    return on_cpu(value)


def needing_grad(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor) and value.requires_grad]


def forward_and_backward(operator: Any, arguments: Any) -> Any:
    first, args, kwargs = arguments
    result = operator(first, *args, **kwargs)
    inputs, outputs = needing_grad(arguments), needing_grad(result)
    if not inputs or not outputs:
        return result
    # A plain sum would give every element the same gradient, and hide mistakes.
    loss = sum(output.abs().sum() for output in outputs)
    return result, torch.autograd.grad(loss, inputs, allow_unused=True)


def has_arbitrary_values(operator: Any) -> bool:
    is_random = "wrapper_set_seed" in getattr(getattr(operator.op, "__code__", None), "co_names", ())
    return is_random or "empty" in operator.name


def shapes_of(values: Any) -> list[object]:
    return [(value.shape, value.dtype) for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def compare(operator: Any, dtype: torch.dtype) -> str:
    has_backward = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cuda")
    outcome = "no reference"
    for sample in itertools.islice(operator.sample_inputs("cuda:0", dtype, requires_grad=has_backward), SAMPLES):
        arguments = (sample.input, sample.args, sample.kwargs)
        cpu_arguments = tree_map(on_cpu, arguments)
        actual = forward_and_backward(operator, arguments)
        try:
            expected = forward_and_backward(operator, cpu_arguments)
        except Exception:
            continue
        if has_arbitrary_values(operator):
            assert shapes_of(actual) == shapes_of(expected)
        else:
            tolerance = 5e-2 if dtype in (torch.bfloat16, torch.float16) else 1e-3
            limits = {"atol": tolerance, "rtol": tolerance, "equal_nan": True}
            # CUDA returns the statistics of these in float32, and the CPU does not.
            same_dtypes = not re.search("(layer|batch)_norm", operator.name)
            try:
                torch.testing.assert_close(actual, expected, check_device=False, check_dtype=same_dtypes, **limits)
            except AssertionError:
                if not operator.name.startswith("nn.functional.conv"):
                    raise
                # Some CPUs add up a convolution in bfloat16. A card adds in float32, and so does the virtual GPU.
                expected = forward_and_backward(operator, tree_map(in_float32, arguments))
                torch.testing.assert_close(actual, expected, check_device=False, check_dtype=False, **limits)
        outcome = "agrees"
    return outcome


def without_values(value: Any) -> Any:
    """Its bytes hold NaN, which shows in any result that is computed from them after all."""
    from _lab_guest.device.tensors import allocation_of, forget_values

    if not isinstance(value, torch.Tensor) or not value.is_floating_point() or value.layout != torch.strided:
        return value
    copy = torch.full(
        (value.untyped_storage().nbytes() // value.itemsize,), torch.nan, dtype=value.dtype, device=value.device
    )
    copy = copy.as_strided(value.shape, value.stride(), value.storage_offset())
    if copy.numel():
        forget_values(allocation_of(copy))
    return copy.requires_grad_(value.requires_grad)


def compare_without_values(operator: Any, device: str) -> str:
    """The results must have the same shapes, and the same floats wherever they claim to have any."""
    from _lab_guest.device.tensors import has_values

    outcome = "no reference"
    for sample in itertools.islice(operator.sample_inputs(device, torch.float32, operator.supports_autograd), SAMPLES):
        arguments = (sample.input, sample.args, sample.kwargs)
        try:
            expected = tree_leaves(forward_and_backward(operator, arguments))
        except Exception:
            continue
        actual = tree_leaves(forward_and_backward(operator, tree_map(without_values, arguments)))
        for own, other in zip(actual, expected, strict=True):
            if isinstance(own, torch.Tensor) and not NOT_COMPARABLE.search(operator.full_name):
                assert shapes_of(own) == shapes_of(other), (shapes_of(own), shapes_of(other))
                if has_values(own) and own.is_floating_point() and not has_arbitrary_values(operator):
                    torch.testing.assert_close(own, other, equal_nan=True)
        outcome = "agrees"
    return outcome


def is_gap(error: Exception) -> bool:
    # The backward pass of `eig` checks numbers, which are made up where values are missing.
    return "the virtual GPU" in str(error) or "linalg_eig_backward" in str(error)


def fails_on_a_card_too(operator: Any, kind: str, error: Exception) -> bool:
    """torch has no CUDA kernel for the call, or its own test of the operator's errors is expected to fail."""
    if re.search(r"with arguments from the '\w*CUDA' backend", str(error)):
        return True
    marks = operator.get_decorators("TestCommon", "test_errors", "cuda", None, {})
    return kind == "errors" and unittest.expectedFailure in marks


def provoke(operator: Any, case: Any) -> str:
    sample = case.sample_input
    try:
        operator(sample.input, *sample.args, **sample.kwargs)
    except case.error_type as error:
        if re.search(case.error_regex, str(error)) and not is_gap(error):
            return "agrees"
        raise
    if not sample.kwargs and all(isinstance(value, int) for value in (sample.input, *sample.args)):
        # A call with plain numbers never reaches a device.
        return SAME_ON_A_CARD
    raise AssertionError(f"no error, where CUDA raises {case.error_regex!r}")


def cases_of(operator: Any, kind: str) -> Iterator[Callable[[], str]]:
    if kind == "errors":
        for case in operator.error_inputs("cuda:0") if operator.error_inputs_func else ():
            yield lambda case=case: provoke(operator, case)  # type: ignore[misc]
    elif kind.startswith("missing-"):
        if torch.float32 in operator.supported_dtypes(device := kind.removeprefix("missing-")):
            yield lambda: compare_without_values(operator, device)
    elif getattr(torch, kind) in operator.supported_dtypes("cuda"):
        yield lambda: compare(operator, getattr(torch, kind))


def main(kind: str, part: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    index, parts = map(int, part.split("/"))
    counts: Counter[str] = Counter()
    for operator in op_db[index::parts]:
        if names and operator.full_name not in names:
            continue
        for case in cases_of(operator, kind):
            torch.manual_seed(0)
            try:
                counts[case()] += 1
            except Exception as error:
                outcome = "untestable" if is_gap(error) else "differs"
                if outcome == "differs" and fails_on_a_card_too(operator, kind, error):
                    outcome = SAME_ON_A_CARD
                counts[outcome] += 1
                print(f"{operator.full_name} {outcome}: {type(error).__name__}: {str(error)[:200]!r}", flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
