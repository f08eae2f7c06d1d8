"""What the Triton checker costs, against Triton's plain interpreter on the same kernels in the same environment.

Arguments go to `lab run`, such as `--with triton==3.5.1`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOAD = Path(__file__).with_name("triton_workload.py")
LIMIT = 1.5


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        lab = [sys.executable, "-m", "lab", "run", str(WORKLOAD), "--json", "--backend=venv", "--device=cpu"]
        result = json.loads(subprocess.run([*lab, *sys.argv[1:]], cwd=folder, stdout=subprocess.PIPE).stdout)
        if result.get("verdict") != "clean":
            sys.exit(f"The workload did not run: {result.get('reason') or result['error']}")
        checked = json.loads(Path(result["path"], "run", "stdout.log").read_bytes())
    variables = {**os.environ, "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    plain = json.loads(subprocess.check_output([checked["python"], WORKLOAD], env=variables))["seconds"]
    print(f"Triton {result['packages']['triton']}")
    ratios = {name: seconds / plain[name] for name, seconds in checked["seconds"].items()}
    for name, ratio in ratios.items():
        print(f"{name}: {checked['seconds'][name]:.2f} s against {plain[name]:.2f} s, {ratio:.2f} times")
    if max(ratios.values()) > LIMIT:
        sys.exit(f"The checker took more than {LIMIT} times as long.")


if __name__ == "__main__":
    main()
