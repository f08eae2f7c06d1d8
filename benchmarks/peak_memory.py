"""Compares the virtual GPU's peak memory with figures that others have measured on real cards.

    python benchmarks/peak_memory.py [liger fakegpu transformers torchtune torchtitan] [--store]

peak_memory_rows.csv has the published figures, and docs/memory.md names their sources. With `--store`, the table goes
to peak_memory_results.csv. A run of all sources exits with 1 if too few rows or models are within their limits.
"""

import argparse
import csv
import json
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
TORCH = "2.10.0"
UNITS = {"B": 1, "MB": 10**6, "MiB": 2**20, "GiB": 2**30}
LEAST_OPERATOR_ROWS, LEAST_MODELS = 30, 5

Row = dict[str, str]


class Source(NamedTuple):
    """How the rows of one source are measured."""

    module: str
    packages: tuple[str, ...]
    steps: int
    statistic: str = "allocated"
    limit_percent: float = 2


SOURCES = {
    "liger": Source("peak_memory_operators", ("transformers==4.44.2",), steps=3, limit_percent=0.1),
    "fakegpu": Source("peak_memory_models", ("transformers==5.12.1", "peft==0.18.1"), steps=1),
    "transformers": Source("peak_memory_models", ("transformers==4.46.0",), steps=3),
    "torchtune": Source("peak_memory_models", ("torchtune==0.5.0", "torchao==0.7.0"), steps=3, statistic="active"),
    "torchtitan": Source(
        "peak_memory_models", ("torchtitan==0.1.0", "tyro", "tensorboard"), steps=3, statistic="reserved"
    ),
}


def peaks_of(source: Source, card: str, rows: list[Row]) -> list[int]:
    calls = [f"{row['workload']} {row['arguments']}" for row in rows]
    words = ["python", HERE / "peak_memory_steps.py", source.module, source.steps, source.statistic, *calls]
    lab = [sys.executable, "-m", "lab", "run", "--command", shlex.join(map(str, words)), "--json", "--backend=venv"]
    lab += ["--device=virtual", f"--card={card}", "--timeout=1800", "--env=LAB_HUGE_ELEMENTS=1"]
    lab += [f"--with={package}" for package in (f"torch=={TORCH}", "numpy", *source.packages)]
    with tempfile.TemporaryDirectory() as folder:
        result = json.loads(subprocess.run(lab, cwd=folder, stdout=subprocess.PIPE).stdout)
        if result.get("verdict") != "clean":
            sys.exit(f"The workloads did not run: {result.get('reason') or result['error']}")
        lines = Path(result["path"], "run", "stdout.log").read_text().splitlines()
    return [int(line.removeprefix("peak ")) for line in lines if line.startswith("peak ")]


def measured(published: list[Row]) -> Iterator[Row]:
    groups: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in published:
        groups[row["source"], row["card"]].append(row)
    for (name, card), rows in groups.items():
        for row, peak in zip(rows, peaks_of(SOURCES[name], card, rows), strict=True):
            size = peak / UNITS[row["unit"]]
            error = 100 * (size / float(row["published"]) - 1)
            is_within = abs(error) <= SOURCES[name].limit_percent
            figures = {"measured": f"{size:.3f}", "error_percent": f"{error:+.3f}"}
            yield {**row, **figures, "outcome": "within" if is_within else "miss"}


def meets_the_limits(table: list[Row]) -> bool:
    """A model counts only if all of its rows are within the limit."""
    outcomes: dict[str, list[bool]] = defaultdict(list)
    for row in table:
        name = "liger" if row["source"] == "liger" else row["arguments"].split()[0].removeprefix("model=")
        outcomes[name].append(row["outcome"] == "within")
    for name, each in outcomes.items():
        print(f"{name}: {sum(each)} of {len(each)} rows are within the limit")
    return sum(outcomes.pop("liger", ())) >= LEAST_OPERATOR_ROWS and sum(map(all, outcomes.values())) >= LEAST_MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", help=f"any of {', '.join(SOURCES)}")
    parser.add_argument("--store", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.sources) - set(SOURCES):
        parser.error(f"there is no source {min(unknown)}")
    if options.store and options.sources:
        parser.error("--store needs a run of all sources")
    with (HERE / "peak_memory_rows.csv").open() as file:
        published = [row for row in csv.DictReader(file) if row["source"] in (options.sources or SOURCES)]
    table = []
    for row in measured(published):
        print(*row.values(), flush=True)
        table.append(row)
    if options.store:
        with (HERE / "peak_memory_results.csv").open("w") as file:
            writer = csv.DictWriter(file, table[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(table)
    if not meets_the_limits(table) and not options.sources:
        sys.exit(f"It takes {LEAST_OPERATOR_ROWS} of Liger's rows and {LEAST_MODELS} models within their limits.")


if __name__ == "__main__":
    main()
