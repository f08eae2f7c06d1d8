"""The verdict table. `clean` is what remains when every doubt has been ruled out."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from lab.failures.failure import Failure
from lab.failures.kinds import STICKY
from lab.model.header import Expectation
from lab.model.vocabulary import Verdict
from lab.run.observation import Observation
from lab.support.errors import MachineFault

_NO_GPU = re.compile(
    r"Found no NVIDIA driver|Torch not compiled with CUDA|No CUDA GPUs are available|no CUDA-capable device"
    r"|CUDA driver version is insufficient|NVIDIA driver on your system is too old|invalid device ordinal"
    r"|CUDA-capable device\(s\) is/are busy or unavailable|CUDA (driver initialization failed|unknown error)"
    r"|0 active drivers|cannot be accessed from Triton \(cpu tensor|with arguments from the 'CPU' backend"
    r"|with no GPU available|torch\.cuda\.is_available\(\) is False|only supports Ampere GPUs or newer"
    r"|ProcessGroupNCCL is only supported with GPUs|libcuda\.so(\.1)?:? cannot"
)
_NO_DISK = re.compile(r"No space left on device|Disk quota exceeded")


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str
    failure: Failure | None = None
    lasting: bool = True
    """False where the machine's state, and not the packages, may have decided."""


def decide(seen: Observation, expected: Expectation, must_reach: Collection[str]) -> Decision:
    failure = seen.failure
    # Once a checker has lost track, any failure but a bad access may be the checker's own doing.
    if failure is not None and (not seen.unfollowed or failure.kind in STICKY):
        return judge_failure(failure, expected)
    if seen.unfollowed:
        return Decision("untestable", seen.unfollowed[0])
    if seen.killed_by:
        reason = f"the script was killed from outside ({seen.killed_by}); the machine may be short of memory"
        return Decision("untestable", reason, lasting=False)
    if not seen.reached_end or seen.exit_code != 0:
        return Decision("untestable", "the script stopped before its end, with no failure to show")
    if missed := [package for package in must_reach if package not in seen.kernels]:
        return Decision("untestable", f"the script ended, but no kernel of {' or '.join(missed)} was seen to run")
    reached = f" and reached {', '.join(seen.kernels)}" if seen.kernels else ""
    return Decision("clean", f"the script ran to its end{reached}")


def judge_failure(failure: Failure, expected: Expectation) -> Decision:
    decision = _judged(failure, expected)
    return decision if failure.rank is None else replace(decision, reason=f"on rank {failure.rank}, {decision.reason}")


def _judged(failure: Failure, expected: Expectation) -> Decision:
    has_expectation = expected != Expectation()
    # Both depend on how busy the machine was.
    lasting = failure.kind not in ("out-of-memory", "hang")
    text = f"{failure.message}\n{failure.cause or ''}"
    if _NO_DISK.search(text) and not (expected.message and failure.matches(expected)):
        raise MachineFault(f"The script ran out of disk: {failure.headline}")
    if has_expectation and failure.matches(expected):
        return Decision("reproduced", failure.headline, failure, lasting or failure.kind == expected.kind)
    if _NO_GPU.search(text):
        return Decision("untestable", f"the script needs a GPU that it cannot get: {failure.headline}", failure, False)
    if failure.during_import and failure.kind not in STICKY:
        return Decision("untestable", f"an import failed: {failure.headline}", failure, lasting)
    if has_expectation:
        return Decision("other-failure", f"not the expected failure: {failure.headline}", failure, lasting)
    return Decision("reproduced", failure.headline, failure, lasting)
