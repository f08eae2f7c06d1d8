"""Measures the Triton checker against TRITON_INTERPRET=1, on operators of fla and Liger Kernel in one environment.

    python benchmarks/triton_checker.py [WORD ...]

Words choose the operators whose names contain them. It exits with 1 if a figure misses its limit.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

WORKLOAD = Path(__file__).with_name("triton_workload.py")
LEAST_GAIN = 10
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def checked(variables: dict[str, str]) -> Any:
    """The workload's own figures, from a run on the virtual GPU."""
    lab = [sys.executable, "-m", "lab", "run", str(WORKLOAD), "--json", "--backend=venv", "--device=virtual"]
    lab += [f"--env={name}={value}" for name, value in variables.items()]
    with tempfile.TemporaryDirectory() as folder:
        result = json.loads(subprocess.run([*lab, "--timeout=1800"], cwd=folder, stdout=subprocess.PIPE).stdout)
        if result.get("verdict") != "clean":
            sys.exit(f"The workload did not run: {result.get('reason') or result['error']}")
        print(", ".join(f"{name} {result['packages'][name]}" for name in ("triton", "fla-core", "liger-kernel")))
        return json.loads(Path(result["path"], "run", "stdout.log").read_bytes())


def interpreted(variables: dict[str, str], checker: Any) -> Any:
    """The same, in the same Python and with the same configurations, but without the lab."""
    plain = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": "", "CONFIGURATIONS": json.dumps(checker["winners"])}
    return json.loads(subprocess.check_output([checker["python"], WORKLOAD], env={**os.environ, **variables, **plain}))


def main() -> None:
    variables = {**ONE_THREAD, "OPERATORS": json.dumps(sys.argv[1:])}
    checker = checked(variables)
    interpreter = interpreted(variables, checker)
    gains = {name: interpreter["seconds"][name] / seconds for name, seconds in checker["seconds"].items()}
    for name, gain in gains.items():
        print(
            f"{name}: {checker['seconds'][name]:.2f} s against {interpreter['seconds'][name]:.1f} s, {gain:.0f} times"
        )
    print(f"geometric mean: {statistics.geometric_mean(gains.values()):.0f} times")
    if min(gains.values()) < LEAST_GAIN:
        sys.exit(f"The checker was not {LEAST_GAIN} times as fast on each.")


if __name__ == "__main__":
    main()
