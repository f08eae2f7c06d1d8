"""Runs planted faults and their sound twins on a real card under the sanitizer, and again on the virtual GPU.

It prints where the verdict, the kind or the line differ, and keeps every result with its logs. It installs nothing.
It exits with 0 if all agree, with 1 if some do not, and with 125 if there is no card or a case could not be compared.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agreement_report import Case, compare, exit_code

from lab.model.cards import CARDS, DEFAULT_CARD
from lab.model.machine import find_cuda_program, this_machine

SCRIPT = Path(__file__).resolve().with_name("agreement_cases.py")
FAULTS = (
    Case("load_past_the_end", "illegal-address"),
    Case("store_past_the_end", "illegal-address"),
    Case("bad_gather_index", "illegal-address"),
    Case("atomic_past_the_end", "illegal-address"),
    Case("wrapped_offset", "illegal-address"),
    Case("misaligned_load", "misaligned-address"),
    Case("kernel_assertion", "device-assert"),
    Case("unwritten_memory", "uninitialised-read", tool="initcheck"),
    Case("bad_embedding_index", "device-assert"),
    Case("bad_class_label", "device-assert"),
)
CASES = [case for fault in FAULTS for case in (fault, Case(fault.function, None, fault.tool))]
# For all cases together, so that the whole stays under eight minutes.
MOST_SECONDS = 450
PASS_SECONDS = 120
CANNOT_TEST = 125


@dataclass(frozen=True)
class Runs:
    """Makes the runs, and stores each one's JSON beside the lab's own result folders."""

    python: str
    folder: Path
    deadline: float

    def on_the_card(self, case: Case) -> Any:
        return self._run(case, "card", "--device=cuda", f"--sanitizer={case.tool}")

    def virtual(self, case: Case, card: str) -> Any:
        return self._run(case, "virtual", "--device=virtual", f"--card={card}")

    def _run(self, case: Case, side: str, *options: str) -> Any:
        command = [sys.executable, "-m", "lab", "run", str(SCRIPT), "--json", f"--python={self.python}", *options]
        command += [f"--env=CASE={case.function}", f"--env=PLANTED={int(bool(case.planted))}"]
        command += [f"--timeout={PASS_SECONDS}"]
        (folder := self.folder / side).mkdir(parents=True, exist_ok=True)
        try:
            left = max(0, self.deadline - time.monotonic())
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=left)
            result = json.loads(done.stdout) if done.stdout else {"error": done.stderr.strip()[-300:]}
        except subprocess.TimeoutExpired:
            result = {"error": f"the benchmark's {MOST_SECONDS} s were over"}
        (folder / f"{case.name}.json").write_text(json.dumps(result, indent=2))
        return result


def stored_result(folder: Path, case: Case) -> Any:
    try:
        return json.loads((folder / "card" / f"{case.name}.json").read_text())
    except (OSError, ValueError):
        return {"error": f"{folder} has no result for it"}


def card_like(result: Any) -> str:
    """The virtual card of the same architecture."""
    real = [gpu["architecture"] for gpu in result.get("machine", {}).get("gpus", ())][:1]
    return next((name for name, card in CARDS.items() if "sm{}{}".format(*card.capability) in real), DEFAULT_CARD)


def what_the_machine_lacks() -> str | None:
    machine = this_machine()
    if not machine.gpus:
        return machine.driver_fault or "This machine has no GPU"
    return None if find_cuda_program("compute-sanitizer") else "compute-sanitizer is not installed"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--backend", choices=["current"], default="current")
    parser.add_argument("--python", default="python", help="a Python that has torch and Triton")
    parser.add_argument("--output", type=Path, default=Path("results/agreement", time.strftime("%Y%m%d-%H%M%S")))
    parser.add_argument("--card-from", type=Path, metavar="FOLDER", help="take the card's half from an earlier output")
    parser.add_argument("--jobs", type=int, default=min(8, len(os.sched_getaffinity(0))), help="cases at a time")
    arguments = parser.parse_args()
    arguments.cases = [case for case in CASES if any(word in case.name for word in arguments.words or [""])]
    if not arguments.cases:
        parser.error(f"no case has such a name; there are: {', '.join(fault.function for fault in FAULTS)}")
    if arguments.jobs < 1:
        parser.error("--jobs takes a number above 0")
    if arguments.card_from and not (arguments.card_from / "card").is_dir():
        parser.error(f"{arguments.card_from} is not an output of this benchmark")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if not arguments.card_from and (lacking := what_the_machine_lacks()):
        print(f"{lacking}, so the virtual GPU cannot be compared with a card here.")
        return CANNOT_TEST
    # The runs start in the output folder.
    python = os.path.abspath(arguments.python) if "/" in arguments.python else arguments.python
    runs = Runs(python, arguments.output, time.monotonic() + MOST_SECONDS)

    def both_halves(case: Case) -> tuple[Any, Any]:
        card = stored_result(arguments.card_from, case) if arguments.card_from else runs.on_the_card(case)
        return card, runs.virtual(case, card_like(card))

    statuses = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for case, halves in zip(arguments.cases, pool.map(both_halves, arguments.cases), strict=True):
            status, words = compare(case, *halves)
            statuses.append(status)
            print(f"{status:<13}{case.name:<29}{words}", flush=True)
    counts = ", ".join(f"{count} {status}" for status, count in Counter(statuses).items())
    print(f"\n{counts}. The results and their logs are in {arguments.output}.")
    return exit_code(statuses)


if __name__ == "__main__":
    sys.exit(main())
