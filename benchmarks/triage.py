"""Time and memory of `lab triage` on long logs, and how both grow with the log."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MEGABYTES = (25, 100)
CRASH = """[rank3]: Traceback (most recent call last):
[rank3]:   File "/venv/lib/python3.12/site-packages/fla/ops/chunk.py", line 7, in forward
[rank3]:     kernel[grid](q)
[rank3]: RuntimeError: CUDA error: an illegal memory access was encountered
"""


def step(number: int) -> str:
    return f"[rank{number % 8}]: 2026-01-02 03:04:05 INFO step {number} | loss {number % 977 / 300:.4f} | lr 1.0e-05\n"


LOGS: dict[str, Callable[[int], str]] = {
    "training steps": step,
    "all on one line": lambda number: step(number).replace("\n", " "),
    "coloured progress bars": lambda number: f"\r\x1b[32m训练 {number % 100}%|██▏  | {number}/9999999 [1.2it/s]\x1b[0m",
    "a warning's traceback at every step": lambda number: (
        "WARNING 01-02 03:04:05 Traceback (most recent call last):\n"
        'WARNING 01-02 03:04:05   File "load.py", line 1, in read\n'
        f"WARNING 01-02 03:04:05 OSError: shard {number:x} is slow\n"
    ),
    "one number a line": lambda number: f"{number % 977 / 300:.2f}\n",
}


def write_log(path: Path, line: Callable[[int], str], megabytes: int) -> None:
    """The crash is in the middle, where neither end shows it."""
    block = "".join(map(line, range(200_000)))[:500_000].encode()
    with path.open("wb") as log:
        for half in (CRASH if "\n" in line(0) else CRASH.replace("\n", " "), ""):
            for _ in range(round(megabytes * 500_000 / len(block))):
                log.write(block)
            log.write(half.encode())


def measure(path: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "lab", "triage", path, "--json"], stdout=subprocess.PIPE) as process:
        found = json.loads(process.stdout.read() if process.stdout else "")
        usage = os.wait4(process.pid, 0)[2]
    if (found.get("kind"), found.get("site_package")) != ("illegal-address", "fla"):
        sys.exit(f"The crash was missed: {found}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        for name, line in LOGS.items():
            results = []
            for megabytes in MEGABYTES:
                write_log(path, line, megabytes)
                results.append(measure(path))
            (short, _), (long, memory) = results
            print(
                f"{name}: {MEGABYTES[1]} MB in {long:.1f} s and {memory:.0f} MB; "
                f"{long / short:.1f} times {MEGABYTES[0]} MB's time"
            )


if __name__ == "__main__":
    main()
