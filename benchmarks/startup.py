"""How long the quick commands take, and what the lab adds to a script whose environment is cached."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAB = [sys.executable, "-m", "lab"]
RUNS = 9


def timed(command: list[str], folder: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stderr)
    return time.perf_counter() - started, done.stdout


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for command in ("--help", "list"):
            seconds = statistics.median(timed([*LAB, command], folder)[0] for _ in range(RUNS))
            print(f"lab {command}: {seconds:.2f} s")
        # The script times itself, so that everything else counts against the lab: the guest's start-up too.
        repro = Path(__file__).parents[1] / "repros" / "qwen35-fa2.py"
        header = repro.read_text().partition("# must-reach")[0] + "# ///\n"
        body = "import time\nstarted = time.perf_counter()\nimport json\nprint(time.perf_counter() - started)\n"
        Path(folder, "timed.py").write_text(header + body)
        run = [*LAB, "run", "timed.py", "--json", *sys.argv[1:]]
        timed(run, folder)
        added = []
        for _ in range(RUNS):
            seconds, printed = timed(run, folder)
            added.append(seconds - float(Path(json.loads(printed)["path"], "run", "stdout.log").read_text()))
        print(f"lab run, beyond the script's own time: {statistics.median(added):.2f} s")


if __name__ == "__main__":
    main()
