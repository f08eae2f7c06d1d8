"""Classifies a failure by the text of its error."""

import re

from lab.failures.failure import Frame
from lab.model.vocabulary import Kind


def _named(*errors: str) -> str:
    """Build a pattern for CUDA's errors in both spellings: cudaErrorAssert and CUDA_ERROR_ASSERT."""
    return "|".join(f"cudaError{name}|CUDA_ERROR{re.sub('(?=[A-Z])', '_', name).upper()}" for name in errors)


# A card that drives a display ends a kernel after a few seconds.
WATCHDOG = re.compile(r"the launch timed out|" + _named("LaunchTimeout"))

# The first row that matches decides.
_SIGNS: tuple[tuple[Kind, str], ...] = (
    (
        "illegal-address",
        r"an illegal memory access|operation not supported on global/shared address space|"
        + _named("IllegalAddress", "InvalidAddressSpace"),
    ),
    ("misaligned-address", r"(CUDA|Cuda|cuda).{0,80}misaligned address|" + _named("MisalignedAddress")),
    (
        "illegal-instruction",
        r"an illegal instruction was encountered|invalid program counter|tensor memory not completely freed|"
        + _named("IllegalInstruction", "InvalidPc", "TensorMemoryLeak"),
    ),
    ("device-assert", r"device-side assert triggered|" + _named("Assert")),
    (
        "launch-failure",
        rf"unspecified launch failure|hardware stack error|{WATCHDOG.pattern}|"
        + _named("LaunchFailure", "LaunchFailed", "HardwareStackError"),
    ),
    ("no-kernel-image", r"no kernel image is available|" + _named("NoKernelImageForDevice", "NoBinaryForGpu")),
    (
        "out-of-memory",
        r"(CUDA|Cuda|cuda).{0,80}out of memory|CUBLAS_STATUS_ALLOC_FAILED"
        r"|^(\w+\.)*(OutOf)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory|"
        + _named("MemoryAllocation", "OutOfMemory"),
    ),
    ("nccl-timeout", r"Watchdog caught collective operation timeout"),
    ("triton-out-of-resources", r"OutOfResources\b|out of resource: (shared|tensor) memory"),
    ("undefined-symbol", r"undefined symbol: "),
)
_PATTERNS = tuple((kind, re.compile(sign)) for kind, sign in _SIGNS)

_COMPARISON = re.compile(
    r"(Tensor-likes|Scalars) are not (close|equal)|Not equal to tolerance|Arrays are not (almost )?equal"
)
_COMPARERS = frozenset({"assert_close", "assert_allclose"})


def kind_in(text: str) -> Kind | None:
    """Return the kind of failure that the text names, if any."""
    return next((kind for kind, pattern in _PATTERNS if pattern.search(text)), None)


def kind_of(exception: str, message: str, frames: tuple[Frame, ...]) -> Kind:
    if exception != "AssertionError":
        return kind_in(message) or "exception"
    compared = _COMPARISON.search(message) or any(frame.function in _COMPARERS for frame in frames)
    # pytest hides the comparer's own frames.
    compared = compared or any(f"{name}(" in (frame.source or "") for frame in frames[-1:] for name in _COMPARERS)
    return "wrong-result" if compared else "assertion"
