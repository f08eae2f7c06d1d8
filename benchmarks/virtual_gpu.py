"""Measures the virtual GPU: agreement with torch's OpInfo database, the cost of a training step, and start-up.

    python benchmarks/virtual_gpu.py [float32 bfloat16 errors missing-cuda missing-cpu llama startup] [--slice 0/4]

It exits with 1 if a figure misses its limit. A slice has too few operators for that, so it only prints its counts.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
LEAST_AGREEMENT = {"float32": 0.98, "bfloat16": 0.98, "errors": 0.99, "missing-cuda": 0.9, "missing-cpu": 0.9}
MOST_SLOWDOWN = 1.5
MOST_STARTUP_SECONDS = 0.5
WHOLE = "0/1"

# It prints the CPU time that a process has used by its first result. The two devices take turns.
STARTUP = """
import json, os, subprocess, sys
code = "import sys, time, torch; torch.ones(2, device=sys.argv[1]).sum().item(); print(time.process_time())"
plain = {**os.environ, "LAB_SETTINGS": json.dumps({**json.loads(os.environ["LAB_SETTINGS"]), "card": None})}
def seconds(device, variables):
    return float(subprocess.check_output([sys.executable, "-c", code, device], env=variables))
print(json.dumps([(seconds("cuda", os.environ), seconds("cpu", plain)) for _ in range(7)]))
"""


def output_of(
    torch: str, *arguments: object, packages: tuple[str, ...] = (), options: tuple[str, ...] = ()
) -> list[str]:
    """The lines that Python prints on the virtual GPU."""
    command = shlex.join(["python", *map(str, arguments)])
    lab = [sys.executable, "-m", "lab", "run", "--command", command, "--json", "--backend=venv", "--device=virtual"]
    lab += [f"--with={package}" for package in (f"torch=={torch}", "numpy", *packages)]
    with tempfile.TemporaryDirectory() as folder:
        result = json.loads(
            subprocess.run(
                [*lab, "--timeout=1800", "--weights=real", *options], cwd=folder, stdout=subprocess.PIPE
            ).stdout
        )
        if not result.get("passes") or result["passes"][0]["exit_code"] != 0:
            sys.exit(f"The workload did not run: {result.get('reason') or result['error']}")
        return Path(result["path"], "run", "stdout.log").read_text().splitlines()


def agreement(kind: str, torch: str, part: str) -> bool:
    workload = HERE / "virtual_gpu_operators.py"
    *misses, last = output_of(torch, workload, kind, part, packages=("expecttest", "setuptools"))
    counts = json.loads(last)
    compared = sum(counts.values()) - counts.get("no reference", 0)
    share = counts.get("agrees", 0) / max(compared, 1)
    print(*misses, f"{kind}: {counts}, so {share:.1%} of {compared} agree", sep="\n")
    return bool(part != WHOLE or (share >= LEAST_AGREEMENT[kind] and "differs" not in counts))


def training_step(torch: str) -> bool:
    seconds = json.loads(output_of(torch, HERE / "virtual_gpu_llama.py", packages=("transformers==5.3.0",))[-1])
    ratio = seconds["cuda"] / seconds["cpu"]
    print(f"llama: {seconds['cuda'] * 1000:.0f} ms against {seconds['cpu'] * 1000:.0f} ms, {ratio:.2f} times")
    return bool(ratio <= MOST_SLOWDOWN)


def startup(torch: str) -> bool:
    virtual, plain = map(min, zip(*json.loads(output_of(torch, "-c", STARTUP)[-1]), strict=True))
    print(f"startup: {virtual:.2f} s against {plain:.2f} s")
    return bool(virtual - plain < MOST_STARTUP_SECONDS)


def main() -> None:
    names = [*LEAST_AGREEMENT, "llama", "startup"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", nargs="*", default=names, help=f"any of {', '.join(names)}")
    parser.add_argument("--torch", default="2.10.0")
    parser.add_argument("--slice", default=WHOLE, help="I/N takes every Nth operator, from the Ith on")
    options = parser.parse_args()
    missed = []
    for name in options.measurements:
        if name not in names:
            parser.error(f"there is no measurement {name}")
        if name in LEAST_AGREEMENT:
            is_within_limit = agreement(name, options.torch, options.slice)
        else:
            is_within_limit = training_step(options.torch) if name == "llama" else startup(options.torch)
        if not is_within_limit:
            missed.append(name)
    if missed:
        sys.exit(f"These missed their limits: {', '.join(missed)}")


if __name__ == "__main__":
    main()
