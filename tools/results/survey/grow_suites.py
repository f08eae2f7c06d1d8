"""Grows every call that a package's own tests make, and stores what the lab says in this folder.

    python tools/results/survey/grow_suites.py NAME FOLDER PYTHON FILE...

FOLDER holds the tests, and PYTHON has the package. It takes hours, so `nox -s results` reads the stored answers.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# A run of several files imports the package once, and a call that they share is grown once.
FILES_IN_A_RUN = 6


def grow(files: list[str], folder: Path, python: str) -> dict[str, Any]:
    pytest = shlex.join([python, "-m", "pytest", "-p", "one_case_each", *files])
    options = ["--findings-only", "--grow", "--test-timeout=45", "--timeout=3600", f"--env=PYTHONPATH={HERE}"]
    command = [sys.executable, "-m", "lab", "run", f"--command={pytest}", f"--python={python}", *options, "--json"]
    result = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)
    return {
        "files": files,
        **{key: result[key] for key in ("verdict", "tests", "grown")},
        "findings": [
            {"kernel": each["kernel"], "wrapped": each["wrapped"], "message": each["message"].partition("\n")[0]}
            for each in result["findings"]
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("python")
    parser.add_argument("files", nargs="+")
    given = parser.parse_args()
    stored = HERE / f"{given.name}.json"
    runs = json.loads(stored.read_text()) if stored.exists() else []
    left = [file for file in given.files if not any(file in run["files"] for run in runs)]
    for start in range(0, len(left), FILES_IN_A_RUN):
        runs.append(grow(left[start : start + FILES_IN_A_RUN], given.folder, given.python))
        stored.write_text(json.dumps(runs, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
