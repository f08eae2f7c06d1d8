"""Which package is worth a search after a run has failed."""

from importlib.util import decode_source

from lab.failures.failure import FRAMEWORKS, TEST_RUNNERS, Failure, is_own_code, lacks_the_call
from lab.model.packages import group_of, members_named_in, module_of
from lab.model.repro import Repro
from lab.model.vocabulary import GENERIC
from lab.results.record import Result


def likeliest_suspect(result: Result, repro: Repro) -> str | None:
    """None if the fault seems to lie in the user's own code."""
    failure = result.failure
    if failure is None:
        return None
    on_stack = _called_packages(failure)
    if repro.lab.suspects:
        return group_of(min(repro.lab.suspects, key=lambda name: module_of(name) not in on_stack))
    installed = {module_of(name): group_of(name) for name in sorted(result.packages, reverse=True)}
    if library := next((module for module in on_stack if module in installed and module not in FRAMEWORKS), None):
        return installed[library]
    named = [members_named_in(text)[0] for text in (*result.request.with_packages, *repro.header.dependencies)]
    named = [name for name in named if name in result.packages]
    if lacks_the_call(failure) or failure.kind in ("assertion", "wrong-result"):
        words = f"{failure.message} {_failing_line(failure, repro)}"
        if mentioned := next((module for module in installed if f"{module}." in words or f"'{module}'" in words), None):
            return installed[mentioned]
        if named and (failure.kind != "assertion" or result.request.expect.is_given):
            return group_of(named[0])
    # torch raises for wrong shapes, bad indexes and full cards, and no other release would do otherwise.
    is_misuse = failure.kind in (*GENERIC, "device-assert", "out-of-memory") and not result.request.expect.is_given
    return installed.get(on_stack[0]) if on_stack and not is_misuse else None


def _called_packages(failure: Failure) -> list[str]:
    """Innermost first, as far up as the user's own code. A trainer that calls the user's code is not at fault."""
    packages = []
    for frame in reversed(failure.frames):
        if is_own_code(frame):
            break
        if frame.package and frame.package not in TEST_RUNNERS:
            packages.append(frame.package)
    return packages


def _failing_line(failure: Failure, repro: Repro) -> str:
    lines = decode_source(repro.content).splitlines()
    own = [frame.line or 0 for frame in failure.frames if frame.file.endswith(f"/{repro.path.name}")]
    return lines[own[-1] - 1] if own and 0 < own[-1] <= len(lines) else ""
