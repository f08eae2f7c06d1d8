"""Text to Failure. A new form of log is a new pair of files in `logs/`, not new code."""

import json
import traceback
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.failures.reader import read_crash, read_failure

LOGS = sorted(Path(__file__).with_name("logs").glob("*.log"))


@pytest.mark.parametrize("log", LOGS, ids=lambda log: log.stem)
def test_a_log_reads_as_its_answer_says(log):
    answer = json.loads(log.with_suffix(".json").read_text())
    assert read_failure(log.read_text()).model_dump(include=set(answer)) == answer


@pytest.mark.parametrize(
    ("last_line", "kind"),
    [
        ("torch.AcceleratorError: CUDA error: an illegal memory access was encountered", "illegal-address"),
        ("RuntimeError: Triton Error [CUDA]: misaligned address", "misaligned-address"),
        ("RuntimeError: CUDA error: an illegal instruction was encountered", "illegal-instruction"),
        ("RuntimeError: CUDA error: device-side assert triggered", "device-assert"),
        ("RuntimeError: CUDA error: unspecified launch failure", "launch-failure"),
        ("RuntimeError: CUDA error: hardware stack error", "launch-failure"),
        ("RuntimeError: CUDA error: invalid program counter", "illegal-instruction"),
        ("RuntimeError: CUDA error: operation not supported on global/shared address space", "illegal-address"),
        ("RuntimeError: cuCtxSynchronize: CUDA_ERROR_ASSERT", "device-assert"),
        ("RuntimeError: cuLaunchKernel: CUDA_ERROR_LAUNCH_FAILED", "launch-failure"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.", "out-of-memory"),
        ("torch.AcceleratorError: CUDA error: out of memory", "out-of-memory"),
        ("MemoryError", "out-of-memory"),
        ("RuntimeError: CUDA error: no kernel image is available for execution on the device", "no-kernel-image"),
        ("torch.distributed.DistBackendError: Watchdog caught collective operation timeout", "nccl-timeout"),
        ("triton.runtime.errors.OutOfResources: out of resource: shared memory", "triton-out-of-resources"),
        ("ImportError: ext.so: undefined symbol: _ZN3c105ErrorC2", "undefined-symbol"),
        ("AssertionError: Tensor-likes are not close!", "wrong-result"),
        ("AssertionError: expected an illegal memory access", "assertion"),
        ("KeyError: 'x'", "exception"),
    ],
)
def test_each_kind_is_known_by_its_words(last_line, kind):
    text = f'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    go()\n{last_line}\n'
    assert read_failure(text).kind == kind


@given(st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=40), st.integers(0, 5), st.booleans())
def test_a_real_traceback_reads_back(message, depth, chained):
    def descend(remaining):
        if remaining:
            descend(remaining - 1)
        raise ValueError(message) from (KeyError("root") if chained else None)

    with pytest.raises(ValueError) as raised:  # noqa: PT011
        descend(depth)
    failure = read_failure("".join(traceback.format_exception(raised.value)))
    assert failure.message == (f"ValueError: {message}" if message else "ValueError").strip()
    assert failure.frames[-1].function == "descend"
    assert failure.cause == ("KeyError: 'root'" if chained else None)


@given(st.lists(st.sampled_from([line for log in LOGS for line in log.read_text().splitlines()]) | st.text(max_size=9)))
def test_any_jumble_of_lines_gives_a_failure_with_words_or_none(lines):
    failure = read_failure("\n".join(lines))
    assert failure is None or failure.headline


@pytest.mark.parametrize(
    ("file", "is_the_labs"),
    [("/x/lab/guest/reporting/activity.py", True), ("/x/lab/guest/memory/shadow.py", True), ("/x/train.py", False)],
)
def test_a_crash_in_the_labs_bookkeeping_is_the_labs(file, is_the_labs):
    stack = f'Current thread 0x01 (most recent call first):\n  File "{file}", line 21 in begin\n'
    assert read_crash(f"Fatal Python error: Bus error\n\n{stack}").circumstances.in_the_lab == is_the_labs
