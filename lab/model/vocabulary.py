"""The fixed words of the public contract."""

from typing import Literal

Verdict = Literal["reproduced", "clean", "untestable", "other-failure"]
Evidence = Literal["sanitizer", "gpu", "cpu-check", "cpu"]
BackendChoice = Literal["auto", "docker", "venv", "current"]
DeviceChoice = Literal["auto", "cuda", "virtual", "cpu"]
WeightsChoice = Literal["auto", "real", "none"]
KernelsChoice = Literal["auto", "source", "reference"]
SanitizerChoice = Literal["auto", "memcheck", "racecheck", "initcheck", "synccheck", "none"]
Kind = Literal[
    "illegal-address",
    "misaligned-address",
    "illegal-instruction",
    "device-assert",
    "launch-failure",
    "out-of-memory",
    "no-kernel-image",
    "nccl-timeout",
    "triton-out-of-resources",
    "undefined-symbol",
    "race",
    "collective-mismatch",
    "uninitialised-read",
    "segfault",
    "hang",
    "wrong-result",
    "assertion",
    "exception",
]

# These errors corrupt the CUDA context, so every later CUDA call fails too.
STICKY: frozenset[Kind] = frozenset(
    {"illegal-address", "misaligned-address", "illegal-instruction", "device-assert", "launch-failure"}
)
KERNEL_FAULTS: frozenset[Kind] = STICKY | {"race"}
REPORTED_BY_CUDA: frozenset[Kind] = KERNEL_FAULTS | {"no-kernel-image"}
GENERIC: frozenset[Kind] = frozenset({"exception", "assertion"})

# The other two verdicts say nothing about the bug.
DECISIVE: tuple[Verdict, ...] = ("clean", "reproduced")

# These are git's own codes: `git bisect run` takes 0 as good and 1 as bad, and skips on 125.
EXIT_CODES: dict[Verdict, int] = {"clean": 0, "reproduced": 1, "untestable": 125, "other-failure": 125}

EVIDENCE_MEANINGS: dict[Evidence, str] = {
    "sanitizer": "real kernels on a GPU, under compute-sanitizer",
    "gpu": "real kernels on a GPU, with blocking launches",
    "cpu-check": "real Python code, with a checker in place of the GPU",
    "cpu": "the script as it is; no kernel was involved",
}
