"""Which kind of failure an error's text describes."""

import re

from lab.failures.failure import Frame
from lab.model.vocabulary import Kind

# A card that drives a display ends a kernel after a few seconds.
WATCHDOG = re.compile(r"the launch timed out|cudaErrorLaunchTimeout|CUDA_ERROR_LAUNCH_TIMEOUT")

# The first row that matches decides.
_SIGNS: tuple[tuple[Kind, str], ...] = (
    ("illegal-address", r"an illegal memory access|cudaErrorIllegalAddress|CUDA_ERROR_ILLEGAL_ADDRESS"),
    ("misaligned-address", r"(CUDA|Cuda|cuda).{0,80}misaligned address|cudaErrorMisalignedAddress"),
    ("illegal-instruction", r"an illegal instruction was encountered|cudaErrorIllegalInstruction"),
    ("device-assert", r"device-side assert triggered|cudaErrorAssert"),
    ("launch-failure", rf"unspecified launch failure|cudaErrorLaunchFailure|{WATCHDOG.pattern}"),
    ("no-kernel-image", r"no kernel image is available|cudaErrorNoKernelImageForDevice"),
    (
        "out-of-memory",
        r"(CUDA|Cuda|cuda).{0,80}out of memory|cudaErrorMemoryAllocation|CUBLAS_STATUS_ALLOC_FAILED"
        r"|^(\w+\.)*(OutOf)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory",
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
    """The kind that the text's own words give away, if any."""
    return next((kind for kind, pattern in _PATTERNS if pattern.search(text)), None)


def kind_of(exception: str, message: str, frames: tuple[Frame, ...]) -> Kind:
    if exception != "AssertionError":
        return kind_in(message) or "exception"
    compared = _COMPARISON.search(message) or any(frame.function in _COMPARERS for frame in frames)
    # pytest hides the comparer's own frames.
    compared = compared or any(f"{name}(" in (frame.source or "") for frame in frames[-1:] for name in _COMPARERS)
    return "wrong-result" if compared else "assertion"
