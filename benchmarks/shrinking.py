"""The time of a shrink and of growing one operator, and what recording its calls costs a job.

Each is measured after a first run has installed the packages. It exits with 1 if a figure misses its limit.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
JOB = HERE.parent / "tests" / "jobs" / "trl-sft-qwen35.py"
OPERATOR, STEPS = HERE / "cases" / "group_norm.py", HERE / "cases" / "recorded_steps.py"
MOST_SHRINK_SECONDS, MOST_GROW_SECONDS, MOST_SHARE = 180, 30, 0.05


def timed(*arguments: object) -> tuple[float, Any, str]:
    """The seconds, the JSON, and what the script printed."""
    command = [sys.executable, "-m", "lab", *map(str, arguments), "--json"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
        seconds, answer = time.perf_counter() - started, json.loads(done.stdout)
        log = Path(answer.get("path") or folder, "run", "stdout.log")
        return seconds, answer, log.read_text() if log.is_file() else ""


def main() -> None:
    plain, _, _ = min((timed("run", JOB) for _ in range(2)), key=lambda run: run[0])
    shrink, shrunk, _ = timed("shrink", JOB)
    assert shrunk["level"] == "model", shrunk
    print(f"shrink: {shrink:.0f} s and {shrunk['trials']} trials, {shrink / plain:.1f} times one run of the job")
    plain, _, _ = min((timed("run", OPERATOR) for _ in range(2)), key=lambda run: run[0])
    grow, grown, _ = timed("run", OPERATOR, "--grow")
    assert grown["failure"]["wrapped"], grown["reason"]
    print(f"grow: {grow:.0f} s, {grow / plain:.1f} times one run of the script")
    steps = json.loads(timed("run", STEPS)[2])
    # The machine's speed drifts, so each step is compared with its neighbour.
    share = statistics.median(a / b for a, b in zip(steps["recorded"], steps["plain"], strict=True)) - 1
    print(f"recording: {share:.1%} of a training step of {statistics.median(steps['plain']) * 1000:.0f} ms")
    if shrink > MOST_SHRINK_SECONDS or grow > MOST_GROW_SECONDS or share > MOST_SHARE:
        sys.exit("A figure missed its limit.")


if __name__ == "__main__":
    main()
