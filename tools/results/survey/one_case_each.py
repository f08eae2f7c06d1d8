"""A pytest plugin that keeps one case of each test function, since `--grow` needs only one example of a call.

Load it with `PYTHONPATH=tools/results/survey pytest -p one_case_each`.
"""

import math
from collections.abc import Iterator
from typing import Any

# The tests' reference code goes token by token, and would take most of the survey's time.
MOST_TOKENS = 192
_TOKENS = {"T", "seq_len"}


def pytest_collection_modifyitems(items: list[Any]) -> None:
    cases: dict[str, list[Any]] = {}
    for item in items:
        cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    items[:] = [min(group, key=_cost) for group in cases.values()]
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        for name in _TOKENS & parameters.keys():
            if type(parameters[name]) is int:
                parameters[name] = min(parameters[name], MOST_TOKENS)


def _cost(item: Any) -> tuple[int, ...]:
    """A size of 1 is never grown, and equal sizes grow together. After that, the smallest case is the quickest."""
    values = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
    sizes = list(_sizes_in(values))
    is_skipped = any(mark.args[:1] == (True,) for mark in item.iter_markers("skipif"))
    work = math.prod(sizes)
    is_wide = not any("float16" in str(value) for value in values)
    return is_skipped, work > 2_000_000, sizes.count(1) + len(sizes) - len(set(sizes)), is_wide, work


def _sizes_in(values: list[Any]) -> Iterator[int]:
    for value in values:
        if type(value) is int and value > 0:
            yield value
        elif isinstance(value, list) and value[:1] == [0]:
            # The boundaries of packed sequences.
            yield value[-1]
        elif isinstance(value, (list, tuple)):
            yield from _sizes_in(list(value))
