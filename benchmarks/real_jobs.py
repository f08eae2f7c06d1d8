"""Measures the time and the RAM of two real jobs on the virtual GPU, with their packages already installed.

    python benchmarks/real_jobs.py [lora fsdp]

The RAM is the peak of the proportional set sizes of all processes, sampled each second. It exits with 1 if a job is not
clean or misses a limit.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PACKAGES = ("torch==2.10.0", "transformers==5.3.0", "trl==0.29.1", "peft==0.18.1")
MODEL = "meta-llama/Meta-Llama-3-8B"


class Job(NamedTuple):
    """A command, and its limits."""

    command: list[str]
    most_seconds: float
    most_bytes: float


JOBS = {
    "lora": Job(["python", str(HERE / "cases" / "lora_8b.py"), MODEL], 90, 3e9),
    "fsdp": Job(["torchrun", "--standalone", "--nproc-per-node", "8", str(HERE / "cases" / "fsdp_70b.py")], 360, 12e9),
}


def lab_run(*command: str) -> list[str]:
    options = ["--json", "--backend=venv", "--device=virtual", "--card=h200", "--timeout=1800"]
    options += [f"--with={package}" for package in PACKAGES]
    return [sys.executable, "-m", "lab", "run", "--command", shlex.join(command), *options]


def bytes_in_use_under(pid: int) -> int:
    with suppress(OSError, IndexError):
        children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
        return own + sum(bytes_in_use_under(int(child)) for child in children)
    return 0


def measure(name: str, job: Job, folder: str) -> bool:
    with tempfile.TemporaryFile() as output:
        started, peak = time.monotonic(), 0
        process = subprocess.Popen(lab_run(*job.command), cwd=folder, stdout=output)
        while process.poll() is None:
            peak = max(peak, bytes_in_use_under(process.pid))
            time.sleep(1)
        seconds = time.monotonic() - started
        output.seek(0)
        result = json.load(output)
    print(f"{name}: {result['verdict']} in {seconds:.0f} s and {peak / 1e9:.1f} GB; {result['reason']}")
    if result["peak_memory"]:
        print(f"  at most {max(card['allocated'] for card in result['peak_memory']) / 2**30:.1f} GiB on a card")
    return bool(result["verdict"] == "clean" and seconds < job.most_seconds and peak < job.most_bytes)


def main() -> None:
    names = sys.argv[1:] or list(JOBS)
    if unknown := set(names) - set(JOBS):
        sys.exit(f"There is no job {min(unknown)}. The jobs are: {', '.join(JOBS)}.")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HF_HOME"] = f"{folder}/cache"
        # This also installs the packages. The checkpoint is a header and a hole, at the model's real size.
        make = ["python", str(HERE.parent / "tests" / "local_hub.py"), "make", folder, MODEL]
        subprocess.run(
            [*lab_run(*make), f"--env=PYTHONPATH={HERE.parent}"], cwd=folder, check=True, capture_output=True
        )
        if missed := [name for name in names if not measure(name, JOBS[name], folder)]:
            sys.exit(f"These missed their limits: {', '.join(missed)}")


if __name__ == "__main__":
    main()
