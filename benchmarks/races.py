"""Measures what the search for races costs, by turning it off for every other call within one run.

    python benchmarks/races.py [stream triton memory]

It exits with 1 if a figure misses its limit.
"""

import json
import statistics

from measuring import measure_those_named
from triton_checker import ONE_THREAD, checked
from virtual_gpu import HERE, output_of

TORCH = "2.10.0"
MOST_SLOWDOWN_OF_ONE_STREAM, MOST_SLOWDOWN_OF_TRITON = 1.1, 1.5
MOST_GROWTH_BYTES = 5 << 20


def figures_of(workload: str) -> list[float]:
    lines = output_of(TORCH, HERE / "cases" / "race_costs.py", workload, packages=("transformers==5.3.0",))
    return list(json.loads(lines[-1]))


def stream() -> bool:
    with_search, without = figures_of("llama")
    print(f"stream: {with_search * 1000:.0f} ms against {without * 1000:.0f} ms, {with_search / without:.2f} times")
    return with_search / without <= MOST_SLOWDOWN_OF_ONE_STREAM


def triton() -> bool:
    ratios = checked({**ONE_THREAD, "COST_OF_RACES": "1"})["cost_of_races"]
    print(*(f"{name}: {ratio:.2f} times" for name, ratio in ratios.items()), sep="\n")
    print(f"triton: {statistics.geometric_mean(ratios.values()):.2f} times as a geometric mean")
    return bool(max(ratios.values()) <= MOST_SLOWDOWN_OF_TRITON)


def memory() -> bool:
    early, late = figures_of("steps")
    print(f"memory: {early / 2**20:.0f} MiB after 4,000 steps, and {late / 2**20:.0f} MiB after 10,000")
    return late - early <= MOST_GROWTH_BYTES


if __name__ == "__main__":
    measure_those_named(__doc__, stream, triton, memory)
