"""Measures the Triton checker against TRITON_INTERPRET=1, on operators of fla and Liger Kernel in one environment.

    python benchmarks/triton_checker.py [WORD ...] [--first-calls-against PYTHON]

Words choose the operators whose names contain them. The option compares first calls instead, with nothing compiled yet,
against the lab that is installed in that Python. It exits with 1 if a figure misses its limit.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

WORKLOAD = Path(__file__).with_name("triton_workload.py")
LEAST_GAIN = 10
MOST_SLOWDOWN_OF_FIRST_CALLS = 1.5
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def checked(variables: dict[str, str], python: str = sys.executable) -> Any:
    """The workload's own figures, from a run on the virtual GPU."""
    lab = [python, "-m", "lab", "run", str(WORKLOAD), "--json", "--backend=venv", "--device=virtual"]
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


def compare_first_calls(variables: dict[str, str], other_python: str) -> None:
    # Every variable of Triton's is part of the key under which the lab keeps a compiler's work.
    variables = {**variables, "TRITON_FIRST_CALL": uuid.uuid4().hex}
    ours, theirs = checked(variables)["first"], checked(variables, other_python)["first"]
    for name, seconds in ours.items():
        print(f"{name}: {seconds:.2f} s against {theirs[name]:.2f} s, {seconds / theirs[name]:.2f} times")
    ratio = sum(ours.values()) / sum(theirs.values())
    print(f"all: {sum(ours.values()):.0f} s against {sum(theirs.values()):.0f} s, {ratio:.2f} times")
    if ratio > MOST_SLOWDOWN_OF_FIRST_CALLS:
        sys.exit(f"That is more than {MOST_SLOWDOWN_OF_FIRST_CALLS} times.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--first-calls-against", metavar="PYTHON")
    options = parser.parse_args()
    variables = {**ONE_THREAD, "OPERATORS": json.dumps(options.words)}
    if options.first_calls_against:
        compare_first_calls(variables, options.first_calls_against)
        return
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
