"""Measures the time and the RAM of real jobs and servers on the virtual GPU, with their packages already installed.

    python benchmarks/real_jobs.py [lora fsdp vllm vllm-8b sglang sglang-8b]

The RAM is the peak of the proportional set sizes of all processes, sampled each second. It exits with 1 if a job is not
clean or misses a limit. A server runs twice, and the second run counts: only the first compiles its Triton kernels.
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
    server: str | None = None
    """The package, if the command starts a server."""


def server_jobs(name: str, release: str, *command: str) -> dict[str, Job]:
    address = ("--host", "127.0.0.1", "--port", "18731")
    return {
        name: Job([*command, "dense", "--load-format", "dummy", *address], 120, 6e9, release),
        f"{name}-8b": Job([*command, "llama-8b", "--load-format", "dummy", *address], 300, 6e9, release),
    }


JOBS = {
    "lora": Job(["python", str(HERE / "cases" / "lora_8b.py"), MODEL], 90, 3e9),
    "fsdp": Job(["torchrun", "--standalone", "--nproc-per-node", "8", str(HERE / "cases" / "fsdp_70b.py")], 360, 12e9),
    **server_jobs("vllm", "vllm==0.36.0", "vllm", "serve"),
    **server_jobs("sglang", "sglang==0.5.23", "python", "-m", "sglang.launch_server", "--model-path"),
}


def lab_run(*command: str, server: str | None = None) -> list[str]:
    options = ["--json", "--backend=venv", "--device=virtual", "--timeout=1800"]
    options += [f"--with={server}"] if server else ["--card=h200", *(f"--with={package}" for package in PACKAGES)]
    return [sys.executable, "-m", "lab", "run", "--command", shlex.join(command), *options]


def bytes_in_use_under(pid: int) -> int:
    with suppress(OSError, IndexError):
        children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
        return own + sum(bytes_in_use_under(int(child)) for child in children)
    return 0


def measure(name: str, job: Job, folder: str) -> bool:
    if job.server:
        subprocess.run([sys.executable, HERE.parent / "tests" / "served_models.py", folder], check=True)
        run_once(f"{name}, first run", job, folder)
    return run_once(name, job, folder)


def run_once(name: str, job: Job, folder: str) -> bool:
    with tempfile.TemporaryFile() as output:
        started, peak = time.monotonic(), 0
        process = subprocess.Popen(lab_run(*job.command, server=job.server), cwd=folder, stdout=output)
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
        if not all(JOBS[name].server for name in names):
            subprocess.run(
                [*lab_run(*make), f"--env=PYTHONPATH={HERE.parent}"], cwd=folder, check=True, capture_output=True
            )
        if missed := [name for name in names if not measure(name, JOBS[name], folder)]:
            sys.exit(f"These missed their limits: {', '.join(missed)}")


if __name__ == "__main__":
    main()
