"""Says which parameters separate the tests that show a failure from those that do not."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from lab.failures.failure import Finding
from lab.results.suites import CaseResult

MOST_FUNCTIONS = 5
MOST_ALTERNATIVES = 3
MOST_VALUES = 4

Parameters = dict[str, str]


def with_parameters(failures: Sequence[Finding], results: Sequence[CaseResult]) -> list[Finding]:
    """Each failure, with a sentence for each parametrised test function that shows it."""
    parametrised = {result.id: result for result in results if result.parameters}
    stopped = {test for failure in failures if failure.is_finding for test in failure.tests}
    passed: dict[str, list[Parameters]] = defaultdict(list)
    without_finding: dict[str, list[Parameters]] = defaultdict(list)
    for test, result in parametrised.items():
        if result.outcome == "passed":
            passed[_function_of(test)].append(result.parameters)
        # A test that only missed its tolerance has still run its kernels. One with another finding has not.
        if result.outcome == "passed" or (result.outcome == "failed" and result.reached_kernel and test not in stopped):
            without_finding[_function_of(test)].append(result.parameters)
    explained = []
    for failure in failures:
        failing: dict[str, list[Parameters]] = defaultdict(list)
        for test in filter(parametrised.__contains__, failure.tests):
            failing[_function_of(test)].append(parametrised[test].parameters)
        sound = without_finding if failure.is_finding else passed
        sentences = [
            f"{function.rpartition('::')[2]}: {what_separates(cases, sound[function])}"
            for function, cases in list(failing.items())[:MOST_FUNCTIONS]
            if len(cases) + len(sound[function]) > 1
        ]
        explained.append(failure.model_copy(update={"parameters": tuple(sentences)}))
    return explained


def what_separates(failing: Sequence[Parameters], passing: Sequence[Parameters]) -> str:
    """Such as "all 12 with D=60; none with D=64". Every statement is true of the tests that are given."""
    these = "the one" if len(failing) == 1 else f"all {len(failing):,}"
    if not passing:
        return f"{these}, whatever the parameters"
    names = [name for name in failing[0] if all(name in case for case in (*failing, *passing))]
    singles = [(name,) for name in names if _separates((name,), failing, passing)]
    if singles:
        # The fewer values a parameter has, the less likely it is to separate the tests by chance.
        singles.sort(key=lambda chosen: len(_values(chosen, [*failing, *passing])))
        best, *others = singles[:MOST_ALTERNATIVES]
        text = f"{these} with {_condition(best, failing)}; none with {_condition(best, passing)}"
        return text + (f" ({' and '.join(name for (name,) in others)} would explain it too)" if others else "")
    pairs = [pair for pair in combinations(names, 2) if _separates(pair, failing, passing)]
    pair = min(pairs, key=lambda pair: len(_values(pair, failing)), default=None)
    if pair and len(_values(pair, failing)) <= MOST_VALUES:
        return f"{these} with {_condition(pair, failing)}; none of the other {len(passing):,}"
    everyone = [*failing, *passing]
    shared = [name for name in names if len(_values((name,), failing)) == 1 < len(_values((name,), everyone))]
    text = f"{len(failing):,} of {len(failing) + len(passing):,}"
    return f"{text}, only with {_condition(tuple(shared), failing)}" if shared else f"{text}, with no simple pattern"


def _function_of(test: str) -> str:
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def _values(names: tuple[str, ...], cases: Sequence[Parameters]) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(tuple(case[name] for name in names) for case in cases))


def _separates(names: tuple[str, ...], failing: Sequence[Parameters], passing: Sequence[Parameters]) -> bool:
    return set(_values(names, failing)).isdisjoint(_values(names, passing))


def _condition(names: tuple[str, ...], cases: Sequence[Parameters]) -> str:
    values = _values(names, cases)
    more = f" or {len(values) - MOST_VALUES} more" if len(values) > MOST_VALUES else ""
    if len(names) == 1:
        return f"{names[0]}={' or '.join(value for (value,) in values[:MOST_VALUES])}{more}"
    rows = (" and ".join(map("{}={}".format, names, row)) for row in values[:MOST_VALUES])
    return ", or ".join(rows) + more
