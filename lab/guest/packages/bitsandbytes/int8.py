"""The kernels of LLM.int8, as they are since release 0.45. Their parameters are the C functions'."""

from __future__ import annotations

from torch import Tensor, float16, float32, int8, int32

from ...reporting import current_kernel, found, unsupported
from ..references import Pointer
from .launching import launch

LARGEST = 127


def quantize_rows(a: int, out: int, row_stats: int, threshold: float, rows: int, columns: int, stream: int) -> None:
    def reference(A: Tensor, out: Tensor, row_stats: Tensor) -> None:
        kept = _without_outliers(A.view(rows, columns), threshold)
        row_stats.copy_(kept.abs().amax(1))
        out.copy_((kept * (LARGEST / row_stats[:, None])).nan_to_num(0).round().flatten())

    _check_offsets(rows, columns)
    writes = {"out": Pointer(out, int8, rows * columns), "row_stats": Pointer(row_stats, float32, rows)}
    launch(rows, reference, reads={"A": Pointer(a, float16, rows * columns)}, writes=writes)


def measure_rows(a: int, row_stats: int, threshold: float, rows: int, columns: int, stream: int) -> None:
    def reference(A: Tensor, row_stats: Tensor) -> None:
        row_stats.copy_(_without_outliers(A.view(rows, columns), threshold).abs().amax(1))

    _check_offsets(rows, columns)
    reads = {"A": Pointer(a, float16, rows * columns)}
    launch(rows, reference, reads=reads, writes={"row_stats": Pointer(row_stats, float32, rows)})


def multiply(
    context: int, inputs: int, tokens: int, outputs: int, a: int, b: int, c: int, row_scale: int,
    lda: int, ldb: int, ldc: int, stream: int,
) -> int:  # fmt: skip
    """Returns the library's error code. The package has checked that the matrices are dense and fit each other."""

    def reference(A: Tensor, B: Tensor, out: Tensor) -> None:
        # The sums are exact in float64, whose product is far faster on a CPU than that of integers.
        out.copy_((B.view(tokens, inputs).double() @ A.view(outputs, inputs).double().T).flatten())

    reads = {"A": Pointer(a, int8, outputs * inputs), "B": Pointer(b, int8, tokens * inputs)}
    launch(tokens * outputs, reference, reads=reads, writes={"out": Pointer(c, int32, tokens * outputs)})
    return 0


def dequantize_product(a: int, row_stats: int, col_stats: int, out: int, *others: int) -> None:
    if len(others) != 4:
        unsupported("the bitsandbytes checker knows LLM.int8 only as it is since release 0.45")
    bias, rows, columns, _ = others

    def reference(A: Tensor, row_stats: Tensor, col_stats: Tensor, bias: Tensor | None, out: Tensor) -> None:
        product = A.view(rows, columns) * row_stats[:, None] * col_stats / LARGEST**2
        out.view(rows, columns).copy_(product if bias is None else product + bias)

    reads = {
        "A": Pointer(a, int32, rows * columns),
        "row_stats": Pointer(row_stats, float32, rows),
        "col_stats": Pointer(col_stats, float32, columns),
        "bias": Pointer(bias, float16, columns) if bias else None,
    }
    # The library multiplies the two sizes in 32 bits.
    elements = (rows * columns + 2**31) % 2**32 - 2**31
    if 0 < elements < rows * columns:
        found("wrong-result", f"{current_kernel()} computes only {elements} of {rows * columns} elements", wrapped=True)
    launch(elements, reference, reads=reads, writes={"out": Pointer(out, float16, rows * columns)})


def _without_outliers(rows: Tensor, threshold: float) -> Tensor:
    return rows.float().masked_fill(rows.abs() >= threshold, 0) if threshold else rows.float()


def _check_offsets(rows: int, columns: int) -> None:
    if (rows - 1) * columns >= 2**31:
        message = f"{current_kernel()} finds each of {rows} rows of {columns} by a 32-bit offset, which wraps"
        found("illegal-address", message, argument="A", wrapped=True)
