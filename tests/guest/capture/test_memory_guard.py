"""The guard of a trial's memory."""

import signal
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("taking", "exit_code"),
    [("b'x' * (200 << 20)", -signal.SIGKILL), ("b'x' * (10 << 20)", 0), ("mmap.mmap(-1, 1 << 30)", 0)],
)
def test_only_memory_that_is_written_counts(taking, exit_code):
    code = (
        "import mmap, time\nfrom lab.guest.capture.memory_guard import end_this_process_above\n"
        f"end_this_process_above(100 << 20)\nheld = {taking}\ntime.sleep({30 if exit_code else 0.3})"
    )
    # The guard holds the pipe too, so this returns only once it has ended.
    assert subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, timeout=60).returncode == exit_code
