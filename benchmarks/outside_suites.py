"""Runs suites that others wrote for real cards, and counts what passes. Give it a checkout, since we ship none of them.

    python benchmarks/outside_suites.py triton CHECKOUT [--card h100] [--sample 2000]    Triton 3.6.0
    python benchmarks/outside_suites.py tutorials CHECKOUT                               the same
    python benchmarks/outside_suites.py torch CHECKOUT                                   torch 2.6.0
    python benchmarks/outside_suites.py nccl CHECKOUT [--sample 40]                      the same
    python benchmarks/outside_suites.py tritonbench CHECKOUT                             thunlp/TritonBench

`--only TEXT` takes the cases whose names hold that text. It exits with 1 if Triton's tests miss their limit.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
LEAST_SHARE_OF_TRITONS = 0.97
WITH_TRITON = ("torch==2.10.0", "numpy", "scipy", "pytest", "matplotlib", "pandas", "tabulate", "packaging")
WITH_TORCH = ("torch==2.6.0", "numpy", "pytest", "expecttest", "psutil", "hypothesis", "setuptools")


class Suite(NamedTuple):
    """`path` lies in the checkout. Each script in a folder of scripts is one case."""

    path: str
    packages: tuple[str, ...]
    card: str = "a100"
    gpus: int = 1
    sample: int = 0
    is_of_scripts: bool = False
    seconds: int = 60


SUITES = {
    "triton": Suite("python/test/unit/language", WITH_TRITON, sample=2000),
    "tutorials": Suite("python/tutorials", WITH_TRITON, "h100", is_of_scripts=True, seconds=300),
    "torch": Suite("test/test_cuda.py", WITH_TORCH, seconds=30),
    "nccl": Suite("test/distributed/test_c10d_ops_nccl.py", WITH_TORCH, gpus=2),
    "tritonbench": Suite("data/TritonBench_G_v1", WITH_TRITON, is_of_scripts=True, seconds=90),
}


def run(suite: Suite, options: argparse.Namespace) -> list[dict[str, Any]]:
    """Each case with its outcome and the reason. The result stays in the checkout's `results/runs`."""
    target = HERE / "cases" / "each_script.py" if suite.is_of_scripts else suite.path
    launcher = ["torchrun", "--standalone", f"--nproc-per-node={suite.gpus}"] if suite.gpus > 1 else ["python"]
    command = [*launcher, "-m", "pytest", "-q", "-p", "outside_sample", "-p", "no:cacheprovider", str(target)]
    command += ["--continue-on-collection-errors", *["-c", os.devnull] * suite.is_of_scripts]
    variables = {"PYTHONPATH": HERE / "cases", "SCRIPTS": suite.path, "MPLBACKEND": "agg", "OMP_NUM_THREADS": 1}
    variables |= {"SAMPLE": suite.sample if options.sample is None else options.sample, "ONLY": "\n".join(options.only)}
    lab = [sys.executable, "-m", "lab", "run", "--command", shlex.join(command), "--json", "--backend=venv"]
    lab += ["--device=virtual", f"--card={options.card or suite.card}", f"--gpus={suite.gpus}", "--findings-only"]
    lab += ["--timeout=20000", f"--test-timeout={suite.seconds}", *(f"--with={each}" for each in suite.packages)]
    lab += [f"--env={name}={value}" for name, value in variables.items()]
    result = json.loads(subprocess.run(lab, cwd=options.checkout, stdout=subprocess.PIPE).stdout)
    if not result.get("tests"):
        sys.exit(f"The suite did not run: {result.get('reason') or result['error']}")
    return list(json.loads(Path(result["path"], "tests.json").read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--card")
    parser.add_argument("--sample", type=int)
    parser.add_argument("--only", action="append", default=[])
    options = parser.parse_args()
    if not (options.checkout / SUITES[options.suite].path).exists():
        parser.error(f"{options.checkout} has no {SUITES[options.suite].path}")
    cases = run(SUITES[options.suite], options)
    for case in cases:
        if case["outcome"] in ("failed", "untestable"):
            name = case["id"].partition("::")[2] or case["id"]
            print(name, case["kind"] or case["outcome"], case["reason"][:300], sep=" | ")
    counts = Counter(case["outcome"] for case in cases)
    share = counts["passed"] / max(1, len(cases) - counts["skipped"])
    print(f"{options.suite}: {dict(counts)}, so {share:.1%} of those that ran passed")
    if options.suite == "triton" and share < LEAST_SHARE_OF_TRITONS:
        sys.exit(f"That is less than {LEAST_SHARE_OF_TRITONS:.0%}.")


if __name__ == "__main__":
    main()
